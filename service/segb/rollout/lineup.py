"""The models that one worker has loaded for a rollout, and who among them decides for a campaign."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from segb.history.entries import Arm, History
from segb.rollout.state import Base, Control, Rollout, Shelved, Split
from segb.serving.inference import Inference
from segb.serving.watch import ServedModel


class Seat(NamedTuple):
    inference: Inference
    controller_reason: str  # why the pacing controller decides in that model's place, if it does
    arm: Arm | None


@dataclass(frozen=True)
class Lineup:
    start: Inference  # of `--model`
    rollout: Rollout = field(default_factory=Rollout)
    loaded: Mapping[Shelved | Base, Inference] = field(default_factory=dict)
    controller_reason: str = ""  # why the pacing controller decides for every campaign, if it does

    @property
    def serving(self) -> Inference:
        """Until a rollout is loaded this is `start`, and the controller decides in its place."""
        return self.loaded.get(self.rollout.serving, self.start)

    @property
    def shadow(self) -> Inference | None:
        return self.loaded.get(self.rollout.shadow) if self.rollout.shadow else None

    @property
    def roles(self) -> dict[str, Inference]:
        candidate = self.rollout.split and self.rollout.split.candidate
        roles = {
            "serving": self.serving,
            "candidate": self.loaded[candidate] if isinstance(candidate, Shelved) else None,
            "shadow": self.shadow,
        }
        return {role: inference for role, inference in roles.items() if inference}

    @property
    def models(self) -> list[ServedModel]:
        return [inference.model for inference in self.roles.values()]

    def seat(self, campaign_id: str, history: History) -> Seat:
        split, arm = self.rollout.split, None
        choice: Shelved | Control = "serving"
        if split:
            arm = self._arm(split, campaign_id, history)
            choice = split.candidate if arm and arm.name == "candidate" else split.control
        inference = self.loaded[choice] if isinstance(choice, Shelved) else self.serving
        reason = self.controller_reason or ("controller_arm" if choice == "controller" else "")
        return Seat(inference, reason, arm)

    def _arm(self, split: Split, campaign_id: str, history: History) -> Arm | None:
        """A period joins a split with its first request or not at all, and stays in its arm."""
        if len(history.entries) == 0:
            return None if self.controller_reason else split.arm_for(campaign_id)
        arm = history.origins[0].arm
        return arm if arm and (arm.split, arm.started) == (split.name, split.started) else None
