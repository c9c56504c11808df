"""The rules for answering one question: which is stale, which is a repeat, and who decides the rest."""

import asyncio
import time
from dataclasses import dataclass, replace

from segb.bidding.decide import noise_seed
from segb.history.codec import encode
from segb.history.entries import Arm, Decision, History, Question
from segb.history.store import Change, StoreError, WriteRefusedError, history_key
from segb.recording.recorder import Recorder
from segb.rollout.follower import Follower
from segb.serving.histories import Histories
from segb.serving.metrics import Metrics
from segb.serving.shadowing import Shadowing
from segb.serving.watch import watch_decision

DECIDING_SHARE = 0.7  # of the time allowed. The rest is kept to fall back and to record.
STOPPED = "stopped"  # a guardrail needs no model, and puts its own reason in this one's place
SHADOWED = ("", "controller_switch", "controller_arm")  # the reasons that tell of no strain and no stop


@dataclass(frozen=True)
class Deadline:
    """Times on the event loop's clock."""

    decide_by: float
    answer_by: float

    @classmethod
    def after(cls, milliseconds: float) -> "Deadline":
        now, seconds = asyncio.get_running_loop().time(), milliseconds / 1000
        return cls(now + DECIDING_SHARE * seconds, now + seconds)

    @property
    def passed(self) -> bool:
        return asyncio.get_running_loop().time() >= self.answer_by


@dataclass(frozen=True)
class Answer:
    decision: Decision
    recorded: bool


@dataclass(frozen=True)
class Stale:
    latest_step: int
    latest_revision: int


class Bidder:
    def __init__(
        self, histories: Histories, follower: Follower, metrics: Metrics, recorder: Recorder | None
    ) -> None:
        self._histories, self._follower, self._metrics = histories, follower, metrics
        self._recorder = recorder
        self._shadowing = Shadowing(metrics)
        self._deciding_seconds = metrics.stage_seconds.labels("decide")

    async def answer(self, question: Question, deadline: Deadline) -> Answer | Stale:
        if deadline.passed:  # an item far down a batch
            return await self._unrecorded(question, History(), "deadline")
        key = history_key(question.campaign_id, question.period_id)
        try:
            stored = await self._histories.read(key, deadline.answer_by)
        except StoreError:
            return await self._unrecorded(question, History(), "history_unavailable")

        while True:  # again only if another request wrote first; the deadline ends it
            history = self._histories.decode(stored)
            if history is None:
                return await self._unrecorded(question, History(), "history_newer")
            if history.is_ahead_of(question):
                stop = await self.answer_if_stopped(question)
                return stop or Stale(history.latest_step, history.latest_revision)
            if history.already_answered(question):
                return Answer(history.decision(-1), recorded=True)

            decision = await self._decide(question, history, deadline)
            change = Change(key, stored, encode(history.with_answer(question, decision)))
            try:
                theirs = await self._histories.swap(change, deadline.answer_by)
            except WriteRefusedError:
                return await self._unrecorded(question, history, "history_unavailable")
            except StoreError:
                # The write may yet land, so any other answer could leave a history that was never served.
                return self._serve(question, history, Answer(decision, recorded=False))
            if theirs is None:
                return self._serve(question, history, Answer(decision, recorded=True))
            stored = theirs

    async def answer_if_stopped(self, question: Question) -> Answer | None:
        """Without the store. Even under overload or out of turn, a campaign that must stop has to hear so."""
        return await self._unrecorded(question, History(), STOPPED) if question.must_stop else None

    async def _decide(self, question: Question, history: History, deadline: Deadline) -> Decision:
        began = time.perf_counter()
        inference, controller_reason, arm = self._follower.lineup.seat(question.campaign_id, history)
        records = history.records_for(question)
        if reason := STOPPED if question.must_stop else controller_reason:
            decision = await inference.fall_back(records, reason)
        else:
            decision = await inference.decide(records, _seed(question), deadline.decide_by)
        self._deciding_seconds.observe(time.perf_counter() - began)
        return _labelled(decision, arm, history, question)

    async def _unrecorded(self, question: Question, history: History, reason: str) -> Answer:
        inference, _, arm = self._follower.lineup.seat(question.campaign_id, history)
        decision = await inference.fall_back(history.records_for(question), reason)
        # Without its history, a period's arm is not known.
        decision = _labelled(decision, arm if len(history.entries) else None, history, question)
        return self._serve(question, history, Answer(decision, recorded=False))

    def _serve(self, question: Question, history: History, answer: Answer) -> Answer:
        """Every new decision passes here once, on its way out."""
        decision = answer.decision
        if not question.is_replay:
            watch_decision(self._metrics, question, history, decision)
        if self._recorder:
            self._recorder.add(question, decision, answer.recorded)
        shadow = self._follower.lineup.shadow
        if shadow and answer.recorded and decision.origin.reason in SHADOWED and decision.multiplier:
            self._shadowing.start(shadow, history.records_for(question), _seed(question), decision.multiplier)
        return answer


def _seed(question: Question) -> int:
    return noise_seed(question.campaign_id, question.period_id, question.step)


def _labelled(decision: Decision, arm: Arm | None, history: History, question: Question) -> Decision:
    origin = decision.origin._replace(arm=arm)
    if history.carried_into(question).any():
        origin = origin._replace(warnings=("totals_reset", *origin.warnings))
    return replace(decision, origin=origin)
