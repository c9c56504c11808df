"""A campaign's history for one period: an entry for each answered step."""

import time
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segb.bidding.records import Field, Floats

REPLAY_PREFIX = "replay:"  # of period ids that spend no money: a replay's or a load test's

# This is the stored layout too: a change to it, or to `Field`, needs a new `codec.FORMAT_VERSION`.
ENTRY = np.dtype(
    [
        ("record", "<f8", (len(Field),)),
        ("revision", "<u8"),
        ("spend_cap", "<f8"),
        ("planned_budget", "<f8"),
        ("answered_at", "<f8"),
        ("origin", "<u2"),  # an index into the history's origins
    ]
)


@dataclass(frozen=True)
class Question:
    """All of a request that bears on its decision."""

    campaign_id: str
    period_id: str
    revision: int
    record: Floats  # [Field]; its multiplier is NaN

    @property
    def step(self) -> int:
        return int(self.record[Field.STEP])

    @property
    def must_stop(self) -> bool:
        """Whether `stop_reason` has one, at a twentieth of its cost."""
        asked = self.record.tolist()
        ended = asked[Field.STEP] >= asked[Field.STEPS] or asked[Field.COST] >= asked[Field.BUDGET]
        return bool(ended or asked[Field.MAX_MULTIPLIER] == 0)


ArmName = Literal["control", "candidate"]


class Arm(NamedTuple):
    """A period's place in an A/B split."""

    split: str
    name: ArmName
    share: float  # the candidate's, when the period joined
    started: int  # tells two splits of one name apart


class Origin(NamedTuple):
    source: str
    reason: str  # empty where the model answered
    model_version: str
    arm: Arm | None = None


@dataclass(frozen=True)
class Decision:
    multiplier: float
    spend_cap: float
    planned_budget: float  # NaN unless the model answered
    origin: Origin


@dataclass(frozen=True)
class History:
    entries: NDArray[np.void] = field(default_factory=lambda: np.empty(0, ENTRY))  # in step order
    origins: tuple[Origin, ...] = ()

    @property
    def latest_step(self) -> int:
        return int(self.entries["record"][-1, Field.STEP])

    @property
    def latest_revision(self) -> int:
        return int(self.entries["revision"][-1])

    def is_ahead_of(self, question: Question) -> bool:
        return len(self.entries) > 0 and (
            question.step < self.latest_step or question.revision < self.latest_revision
        )

    def already_answered(self, question: Question) -> bool:
        if len(self.entries) == 0 or question.revision != self.latest_revision:
            return False
        asked = slice(Field.MULTIPLIER)
        return question.step == self.latest_step and np.array_equal(
            self.entries["record"][-1, asked], question.record[asked], equal_nan=True
        )

    def decision(self, index: int) -> Decision:
        entry = self.entries[index]
        return Decision(
            multiplier=float(entry["record"][Field.MULTIPLIER]),
            spend_cap=float(entry["spend_cap"]),
            planned_budget=float(entry["planned_budget"]),
            origin=self.origins[entry["origin"]],
        )

    def records_for(self, question: Question) -> Floats:
        """What the bidding code reads: the earlier steps, then the question."""
        return np.concatenate([self._before(question)["record"], question.record[None]])

    def with_answer(self, question: Question, decision: Decision) -> "History":
        """The history with this step added, or replaced."""
        origins = self.origins if decision.origin in self.origins else (*self.origins, decision.origin)
        record = question.record.copy()
        record[Field.MULTIPLIER] = decision.multiplier
        earlier = self._before(question)
        entries = np.empty(len(earlier) + 1, ENTRY)
        entries[:-1] = earlier
        entries[-1] = (
            record,
            question.revision,
            decision.spend_cap,
            decision.planned_budget,
            time.time(),
            origins.index(decision.origin),
        )
        return History(entries, origins)

    def _before(self, question: Question) -> NDArray[np.void]:
        if len(self.entries) == 0 or self.latest_step < question.step:
            return self.entries
        return self.entries[: np.searchsorted(self.entries["record"][:, Field.STEP], question.step)]
