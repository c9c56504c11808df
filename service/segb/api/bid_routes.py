"""POST /bid and POST /bid/batch."""

import asyncio
from collections import defaultdict

from fastapi import APIRouter
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from segb.api.refusals import conflict, problems
from segb.api.requests import MAX_BATCH_BODY_BYTES, MAX_BODY_BYTES, BatchRequest, BidRequest
from segb.api.responses import (
    BatchResponse,
    BidResponse,
    Conflict,
    ConflictItem,
    FailedItem,
    Invalid,
    InvalidItem,
    Refusal,
)
from segb.serving.admission import Admission, OverloadedError
from segb.serving.bidder import Bidder, Deadline, Stale
from segb.serving.inference import MODEL_BATCH
from segb.serving.metrics import Metrics
from segb.settings import Settings

# Items of all batches that are under way at once. A single request never queues behind more than these.
BATCH_LANES = MODEL_BATCH


def bid_routes(settings: Settings, bidder: Bidder, metrics: Metrics) -> APIRouter:
    router = APIRouter(
        tags=["bidding"],
        responses={413: {"description": "Body too large"}, 422: {"model": Invalid}, 503: {"model": Refusal}},
    )
    admission = Admission(settings.max_pending)
    lanes = asyncio.Semaphore(BATCH_LANES)

    async def respond(request: BidRequest, deadline: Deadline) -> BidResponse | Conflict:
        outcome = await bidder.answer(request.question(), deadline)
        if isinstance(outcome, Stale):
            return conflict(outcome)
        metrics.answers.labels(*outcome.decision.origin).inc()
        return BidResponse.of(outcome, request.pvalues)

    @router.post(
        "/bid", response_model=BidResponse, responses={409: {"model": Conflict}}, max_body_size=MAX_BODY_BYTES
    )
    async def bid(request: BidRequest) -> BidResponse | JSONResponse:
        """The multiplier and spend cap for a campaign's coming step."""
        try:
            with admission.hold(1):
                response = await respond(request, Deadline.after(settings.deadline_ms))
        except OverloadedError:
            if stop := await bidder.answer_if_stopped(request.question()):
                return BidResponse.of(stop, request.pvalues)
            raise
        return JSONResponse(response.model_dump(), 409) if isinstance(response, Conflict) else response

    @router.post("/bid/batch", max_body_size=MAX_BATCH_BODY_BYTES)
    async def bid_batch(batch: BatchRequest) -> BatchResponse:
        """Many requests, answered in order. One that fails leaves the others alone."""
        deadline = Deadline.after(settings.batch_deadline_ms)
        turns: defaultdict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

        async def respond_to_item(item: object) -> BidResponse | FailedItem:
            try:
                request = BidRequest.model_validate(item)
            except ValidationError as error:
                return FailedItem(error=InvalidItem(detail=problems(error.errors())))
            async with turns[request.campaign_id, request.period_id]:  # one campaign's items keep their order
                response = await respond(request, deadline)
            return (
                FailedItem(error=ConflictItem(**vars(response)))
                if isinstance(response, Conflict)
                else response
            )

        tasks = []
        with admission.hold(min(len(batch.requests), BATCH_LANES)):
            for item in batch.requests:
                await lanes.acquire()
                tasks.append(asyncio.create_task(respond_to_item(item)))
                tasks[-1].add_done_callback(lambda _: lanes.release())
            return BatchResponse(responses=[await task for task in tasks])

    return router
