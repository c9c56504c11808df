"""The models that one worker has loaded for a rollout, and who among them decides for a campaign."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from segb.rollout.state import Base, ModelRef, Rollout, Split
from segb.serving.bid_metrics import ServedModel
from segb.serving.inference import Inference
from segb.storage.history import Arm, History


class Assignment(NamedTuple):
    inference: Inference
    controller_reason: str  # why the pacing controller decides in that model's place, if it does
    arm: Arm | None


@dataclass(frozen=True)
class LoadedModels:
    start: Inference  # of `--model`
    rollout: Rollout = field(default_factory=Rollout)
    loaded: Mapping[ModelRef | Base, Inference] = field(default_factory=dict)
    controller_reason: str = ""  # why the pacing controller decides for every campaign, if it does

    @cached_property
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
            "candidate": self.loaded[candidate] if isinstance(candidate, ModelRef) else None,
            "shadow": self.shadow,
        }
        return {role: inference for role, inference in roles.items() if inference}

    @property
    def running(self) -> list[ServedModel]:
        return [inference.model for inference in self.roles.values()]

    def assign(self, campaign_id: str, history: History) -> Assignment:
        if not (split := self.rollout.split):
            return self._without_a_split
        arm = self._arm(split, campaign_id, history)
        choice = split.candidate if arm and arm.name == "candidate" else split.control
        inference = self.loaded[choice] if isinstance(choice, ModelRef) else self.serving
        reason = self.controller_reason or ("controller_arm" if choice == "controller" else "")
        return Assignment(inference, reason, arm)

    @cached_property
    def _without_a_split(self) -> Assignment:
        return Assignment(self.serving, self.controller_reason, None)

    def _arm(self, split: Split, campaign_id: str, history: History) -> Arm | None:
        """A period joins a split with its first request or not at all, and stays in its arm."""
        if not history.latest:
            return None if self.controller_reason else split.arm_for(campaign_id)
        arm = history.origins[0].arm
        return arm if arm and (arm.split, arm.started) == (split.name, split.started) else None
