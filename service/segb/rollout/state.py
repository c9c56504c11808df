"""The rollout: what every replica should be serving."""

import hashlib
import json
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from segb.history.entries import Arm
from segb.runtime.bundle import MAX_VERSION_CHARACTERS

Share = Annotated[float, Field(strict=True, ge=0, le=1)]
BundleId = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$", description="The manifest's checksum.")]
Control = Literal["serving", "controller"]


class Frozen(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Shelved(Frozen):
    """A bundle in the models folder."""

    id: BundleId
    version: str = Field(max_length=MAX_VERSION_CHARACTERS)


class Split(Frozen):
    name: str
    started: int  # the generation before it
    control: Control
    candidate: Shelved | Control
    share: Share  # of the campaigns, that get the candidate

    def arm_for(self, campaign_id: str) -> Arm:
        """A campaign's place is fixed, so a higher share only ever adds campaigns to the candidate."""
        digest = hashlib.blake2b(json.dumps([self.name, campaign_id]).encode(), digest_size=6).digest()
        place = int.from_bytes(digest) / 2**48
        return Arm(self.name, "candidate" if place < self.share else "control", self.share, self.started)


class Rollout(Frozen):
    generation: int = 0  # rises with each change, and is 0 before the first
    base: str = ""  # the version of the `--model` that `deployed` took over from
    deployed: tuple[Shelved, ...] = ()  # the last one serves, and a rollback removes it
    shadow: Shelved | None = None
    split: Split | None = None
    controller: bool = False  # the switch that puts every campaign on the pacing controller

    @property
    def serving(self) -> Shelved | None:
        """None is the server's `--model`."""
        return self.deployed[-1] if self.deployed else None

    @property
    def serving_version(self) -> str:
        return self.serving.version if self.serving else self.base

    @property
    def deciding(self) -> set[Shelved]:
        """The bundles that must be loaded before this rollout can be served."""
        candidate = self.split and self.split.candidate
        return {model for model in (self.serving, candidate) if isinstance(model, Shelved)}

    @property
    def running(self) -> set[Shelved]:
        return self.deciding | {self.shadow} if self.shadow else self.deciding

    def started_with(self, version: str, chosen: bool) -> "Rollout":
        """As it stands for a server with this `--model`. One that was `chosen` after the deployments, by
        a restart with another bundle, outranks them. A new starter model that came with an upgrade does not.
        """
        outranked = chosen and version != self.base
        return self.model_copy(update={"base": version, "deployed": () if outranked else self.deployed})

    def to_store(self, stored: "Rollout", seen: "Rollout") -> "Rollout":
        """A command that leaves the serving model alone must not undo the deployments of other replicas."""
        untouched = {"base": stored.base, "deployed": stored.deployed}
        return self.model_copy(update=untouched) if self.deployed == seen.deployed else self
