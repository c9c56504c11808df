"""A baseline's work, from the service's own parts: one read, one decision and one write for a batch.

It has no deadline, fallback, metrics or check for a stale or repeated request, all in its favour.
"""

from collections.abc import Sequence

from segb.api.requests import BidRequest
from segb.api.responses import BidResponse
from segb.bidding.decide import Decisions, Model, decide, noise_seed
from segb.bidding.records import stack
from segb.history.codec import decode, encode
from segb.history.entries import Decision, Origin
from segb.history.redis_store import RedisStore
from segb.history.store import Change, history_key

SECONDS_TO_LIVE = 3600
TIMEOUT_SECONDS = 5


class Bids:
    def __init__(self, model: Model, version: str, redis_url: str) -> None:
        self._model = model
        self._version = version
        self._store = RedisStore(redis_url, SECONDS_TO_LIVE, TIMEOUT_SECONDS)

    async def answer(self, requests: Sequence[BidRequest]) -> list[BidResponse]:
        rows = range(len(requests))
        questions = [request.question() for request in requests]
        keys = [history_key(question.campaign_id, question.period_id) for question in questions]
        stored = await self._store.read(keys)
        histories = [decode(value) for value in stored]
        records = stack([histories[row].records_for(questions[row]) for row in rows])
        seeds = [noise_seed(each.campaign_id, each.period_id, each.step) for each in questions]
        decisions = split(decide(records, self._model, seeds), self._version)
        updated = [encode(histories[row].with_answer(questions[row], decisions[row])) for row in rows]
        conflicts = await self._store.swap([Change(keys[row], stored[row], updated[row]) for row in rows])
        return [BidResponse.of(decisions[row], conflicts[row] is None, requests[row].pvalues) for row in rows]


def split(decisions: Decisions, version: str) -> list[Decision]:
    return [
        Decision(
            float(decisions.multiplier[row]),
            float(decisions.spend_cap[row]),
            float(decisions.planned_budget[row]),
            Origin(str(decisions.source[row]), str(decisions.reason[row]), version),
        )
        for row in range(len(decisions.multiplier))
    ]
