"""A baseline's work, from the service's own parts: one read, one decision and one write for a batch.

It has no deadline, fallback, metrics, record or check for a stale or repeated request, all in its favour.
"""

import time
from collections.abc import Sequence

from segb.api.bids import bid_input, response_body
from segb.bidding.decide import Model, decide
from segb.schemas import BidRequest
from segb.serving.inference import one_by_one
from segb.serving.pipeline import Answer, seeds_of
from segb.storage.codec import decode, encode
from segb.storage.history import Placed, records_of
from segb.storage.redis_store import RedisStore
from segb.storage.store import Change, history_key

SECONDS_TO_LIVE = 3600
TIMEOUT_SECONDS = 5


class Bids:
    def __init__(self, model: Model, version: str, redis_url: str) -> None:
        self._model = model
        self._version = version
        self._store = RedisStore(redis_url, SECONDS_TO_LIVE, TIMEOUT_SECONDS)

    async def answer(self, requests: Sequence[BidRequest]) -> list[bytes]:
        """Each one's response, as JSON."""
        rows, now = range(len(requests)), time.time()
        keys = [history_key(request.campaign_id, request.period_id) for request in requests]
        stored = await self._store.read(keys)
        placed = [Placed(bid_input(requests[row]), decode(stored[row])) for row in rows]
        decisions = one_by_one(decide(records_of(placed), self._model, seeds_of(placed)), self._version)
        updated = [encode(placed[row].answered(decisions[row], now)[0]) for row in rows]
        conflicts = await self._store.swap([Change(keys[row], stored[row], updated[row]) for row in rows])
        return [response_body(Answer(decisions[row], conflicts[row] is None), requests[row]) for row in rows]
