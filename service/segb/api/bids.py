"""Answers to bid requests, alone or in a batch, as JSON."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import msgspec
from pydantic import ValidationError
from starlette.responses import Response

from segb.api.bodies import parse_item
from segb.api.refusals import conflict, overloaded, problems
from segb.api.requests import BidRequest
from segb.api.responses import BidResponse, Conflict, ConflictItem, FailedItem, InvalidItem
from segb.serving.admission import Admission, OverloadedError, Window
from segb.serving.bidder import Answer, Bidder, Deadline, Stale
from segb.serving.inference import MODEL_BATCH
from segb.serving.metrics import Metrics
from segb.settings import Settings

# Items of all batches that are under way at once. A single request never queues behind more than these.
BATCH_LANES = MODEL_BATCH
LANE_BYTES = 2048  # a larger item takes more lanes, so that the loop parses little in any one turn
BUSY_SHARE = 0.35  # of the deadline. A loop that works for longer during one request is falling behind
JSON = "application/json"


class Bids:
    def __init__(self, settings: Settings, bidder: Bidder, metrics: Metrics) -> None:
        self._settings, self._bidder, self._metrics = settings, bidder, metrics
        self._admission = Admission(settings.max_pending)
        self._window = Window(BUSY_SHARE * settings.deadline_ms / 1000)
        self._lanes = asyncio.Semaphore(BATCH_LANES)
        self._entrance = asyncio.Lock()

    async def one(self, request: BidRequest) -> Response:
        try:
            with self._window.hold(), self._admission.hold(1):
                answer = await self._answer(request, Deadline.after(self._settings.deadline_ms))
        except OverloadedError:
            if not (stop := await self._bidder.answer_if_stopped(request.question())):
                return overloaded()
            answer = self._response(stop, request)
        return Response(
            answer.model_dump_json(), 409 if isinstance(answer, Conflict) else 200, media_type=JSON
        )

    async def many(self, items: Sequence[msgspec.Raw]) -> Response:
        """Each item is parsed and written out in its turn, so that a large batch never holds up the loop."""
        deadline = Deadline.after(self._settings.batch_deadline_ms)
        turns: defaultdict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        answers = [b""] * len(items)

        async def answer_item(item: msgspec.Raw) -> BidResponse | FailedItem:
            try:
                request = parse_item(item)
            except ValidationError as error:
                return FailedItem(
                    error=InvalidItem(detail=problems(error.errors(include_url=False, include_input=False)))
                )
            async with turns[request.campaign_id, request.period_id]:  # one campaign's items keep their order
                answer = await self._answer(request, deadline)
            return FailedItem(error=ConflictItem(**vars(answer))) if isinstance(answer, Conflict) else answer

        async def lane() -> None:
            for index, item in waiting:
                async with self._lanes_for(item):
                    answers[index] = (await answer_item(item)).model_dump_json().encode()
                    await asyncio.sleep(0)  # a run of invalid items would otherwise never yield

        waiting = enumerate(items)
        lanes = min(len(items), BATCH_LANES)
        try:
            with self._admission.hold(lanes):
                await asyncio.gather(*(lane() for _ in range(lanes)))
        except OverloadedError:
            return overloaded()
        return Response(b"".join([b'{"responses":[', b",".join(answers), b"]}"]), media_type=JSON)

    @asynccontextmanager
    async def _lanes_for(self, item: msgspec.Raw) -> AsyncIterator[None]:
        wanted, taken = min(1 + len(item) // LANE_BYTES, BATCH_LANES), 0
        try:
            async with self._entrance:  # items keep their order, and no two wait for each other's lanes
                while taken < wanted:
                    await self._lanes.acquire()
                    taken += 1
            yield
        finally:
            for _ in range(taken):
                self._lanes.release()

    async def _answer(self, request: BidRequest, deadline: Deadline) -> BidResponse | Conflict:
        outcome = await self._bidder.answer(request.question(), deadline)
        if isinstance(outcome, Stale):
            return conflict(outcome)
        return self._response(outcome, request)

    def _response(self, answer: Answer, request: BidRequest) -> BidResponse:
        source, reason, model_version, arm, _ = answer.decision.origin
        self._metrics.answers.labels(source, reason, model_version, arm.name if arm else "").inc()
        return BidResponse.of(answer.decision, answer.recorded, request.pvalues)
