"""Answers to bid requests, alone or in a batch, as JSON."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from pydantic import ValidationError
from starlette.responses import Response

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
BUSY_SHARE = 0.35  # of the deadline. A loop that works for longer during one request is falling behind
JSON = "application/json"

Item = TypeVar("Item")


class Bids:
    def __init__(self, settings: Settings, bidder: Bidder, metrics: Metrics) -> None:
        self._settings, self._bidder, self._metrics = settings, bidder, metrics
        self._admission = Admission(settings.max_pending)
        self._window = Window(BUSY_SHARE * settings.deadline_ms / 1000)
        self._lanes = asyncio.Semaphore(BATCH_LANES)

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

    async def many(self, items: Sequence[Item], parse: Callable[[Item], BidRequest]) -> Response:
        """Each item is parsed and written out in its turn, so that a large batch never holds up the loop."""
        deadline = Deadline.after(self._settings.batch_deadline_ms)
        turns: defaultdict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        answers = [""] * len(items)

        async def answer_item(item: Item) -> BidResponse | FailedItem:
            try:
                request = parse(item)
            except ValidationError as error:
                return FailedItem(error=InvalidItem(detail=problems(error.errors())))
            async with turns[request.campaign_id, request.period_id]:  # one campaign's items keep their order
                answer = await self._answer(request, deadline)
            return FailedItem(error=ConflictItem(**vars(answer))) if isinstance(answer, Conflict) else answer

        async def lane() -> None:
            for index, item in waiting:
                async with self._lanes:
                    answers[index] = (await answer_item(item)).model_dump_json()
                await asyncio.sleep(0)  # a run of invalid items would otherwise never yield

        waiting = enumerate(items)
        lanes = min(len(items), BATCH_LANES)
        try:
            with self._admission.hold(lanes):
                await asyncio.gather(*(lane() for _ in range(lanes)))
        except OverloadedError:
            return overloaded()
        return Response(f'{{"responses":[{",".join(answers)}]}}', media_type=JSON)

    async def _answer(self, request: BidRequest, deadline: Deadline) -> BidResponse | Conflict:
        outcome = await self._bidder.answer(request.question(), deadline)
        if isinstance(outcome, Stale):
            return conflict(outcome)
        return self._response(outcome, request)

    def _response(self, answer: Answer, request: BidRequest) -> BidResponse:
        source, reason, model_version, arm = answer.decision.origin
        self._metrics.answers.labels(source, reason, model_version, arm.name if arm else "").inc()
        return BidResponse.of(answer.decision, answer.recorded, request.pvalues)
