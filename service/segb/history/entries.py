"""A campaign's history for one period: an entry for each answered step."""

import time
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segb.bidding.records import MAX_AMOUNT, TOTALS, Field, Floats
from segb.bidding.resets import NOTHING, carried_totals

REPLAY_PREFIX = "replay:"  # of period ids that spend no money: a replay's or a load test's

# This is the stored layout too: a change to it, or to `Field`, needs a new `codec.FORMAT_VERSION`.
ENTRY = np.dtype(
    [
        ("record", "<f8", (len(Field),)),  # with the believed totals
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
    def is_replay(self) -> bool:
        return self.period_id.startswith(REPLAY_PREFIX)

    @property
    def must_stop(self) -> bool:
        """Whether `stop_reason` has one, at a twentieth of its cost."""
        asked = self.record.tolist()
        ended = asked[Field.STEP] >= asked[Field.STEPS] or asked[Field.COST] >= asked[Field.BUDGET]
        return bool(ended or asked[Field.MAX_MULTIPLIER] == 0)


ArmName = Literal["control", "candidate"]
WarningCode = Literal["totals_reset", "cost_estimated"]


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
    warnings: tuple[WarningCode, ...] = ()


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
    carried: Floats = field(default_factory=lambda: NOTHING)  # over resets, into the latest entry's totals

    @property
    def latest_step(self) -> int:
        return int(self.entries["record"][-1, Field.STEP])

    @property
    def latest_revision(self) -> int:
        return int(self.entries["revision"][-1])

    def is_ahead_of(self, question: Question) -> bool:
        """A higher revision may go back."""
        return len(self.entries) > 0 and (question.revision, question.step) < (
            self.latest_revision,
            self.latest_step,
        )

    def already_answered(self, question: Question) -> bool:
        if len(self.entries) == 0 or (question.revision, question.step) != (
            self.latest_revision,
            self.latest_step,
        ):
            return False
        believed, asked = _with_carried(question.record, self.carried), slice(Field.MULTIPLIER)
        return np.array_equal(self.entries["record"][-1, asked], believed[asked], equal_nan=True)

    def decision(self, index: int) -> Decision:
        entry = self.entries[index]
        return Decision(
            multiplier=float(entry["record"][Field.MULTIPLIER]),
            spend_cap=float(entry["spend_cap"]),
            planned_budget=float(entry["planned_budget"]),
            origin=self.origins[entry["origin"]],
        )

    def carried_into(self, question: Question) -> Floats:
        """What resets have taken from its totals. Those of a higher revision are the truth."""
        if len(self.entries) == 0 or question.revision > self.latest_revision:
            return NOTHING
        return carried_totals(self.entries["record"], self.carried, question.record)

    def records_for(self, question: Question) -> Floats:
        """What the bidding code reads: the earlier steps, then the question, with their believed totals."""
        earlier, carried = self._before(question), self.carried_into(question)
        if not carried.any() and any(origin.warnings for origin in self.origins):
            # The true totals are back, so the steps of the reset count as lost ones.
            sound = np.array(["totals_reset" not in origin.warnings for origin in self.origins])
            earlier = earlier[sound[earlier["origin"]]]
        return _on_one_clock(
            np.concatenate([earlier["record"], _with_carried(question.record, carried)[None]])
        )

    def with_answer(self, question: Question, decision: Decision) -> "History":
        """The history with this step added, in the place of any that are no earlier."""
        origins = self.origins if decision.origin in self.origins else (*self.origins, decision.origin)
        carried = self.carried_into(question)
        record = _with_carried(question.record, carried)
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
        return History(entries, origins, carried)

    def _before(self, question: Question) -> NDArray[np.void]:
        if len(self.entries) == 0 or self.latest_step < question.step:
            return self.entries
        step, steps = self.entries["record"][:, [Field.STEP, Field.STEPS]].T
        is_earlier = step * question.record[Field.STEPS] < question.step * steps
        is_earlier |= (step < question.step) & (steps == steps[-1])
        return self.entries[: np.flatnonzero(is_earlier).max(initial=-1) + 1]


def _with_carried(record: Floats, carried: Floats) -> Floats:
    believed = record.copy()
    believed[TOTALS] = np.minimum(believed[TOTALS] + carried, MAX_AMOUNT)
    return believed


def _on_one_clock(records: Floats) -> Floats:
    """Where `steps` has changed, the period was either made longer or cut into other steps."""
    for last in np.flatnonzero(np.diff(records[:, Field.STEPS])):
        (step, old), (next_step, new) = records[last : last + 2, [Field.STEP, Field.STEPS]]
        if next_step / new > step / old:
            records[: last + 1, Field.STEP] *= new / old
            records[: last + 1, Field.FORECAST_OPPORTUNITIES] *= old / new
        records[: last + 1, Field.STEPS] = new
    return records
