"""POST /bid and POST /bid/batch."""

from collections.abc import Callable, Coroutine
from typing import Any, cast

import msgspec
from fastapi import APIRouter, HTTPException
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response

from segb.api.bids import Bids
from segb.api.bodies import check_size, split_batch
from segb.api.refusals import RETRY_AFTER, problems
from segb.schemas import (
    MAX_BATCH_BODY_BYTES,
    MAX_BODY_BYTES,
    BatchRequest,
    BatchResponse,
    BidRequest,
    BidResponse,
    Conflict,
    Invalid,
    Refusal,
)

ONE, MANY = "/bid", "/bid/batch"
BODY_LIMITS = {ONE: MAX_BODY_BYTES, MANY: MAX_BATCH_BODY_BYTES}


def bid_routes(bids: Bids) -> APIRouter:
    router = APIRouter(
        tags=["bidding"],
        route_class=_BoundedRoute,
        responses={413: {"description": "Body too large"}, 422: {"model": Invalid}, 503: {"model": Refusal}},
    )

    @router.post(
        ONE, response_model=BidResponse, responses={409: {"model": Conflict}}, max_body_size=BODY_LIMITS[ONE]
    )
    async def bid(request: BidRequest) -> Response:
        """The multiplier and spend cap for a campaign's coming step."""
        return _response(*await bids.one(request))

    @router.post(MANY, response_model=BatchResponse, max_body_size=BODY_LIMITS[MANY])
    async def bid_batch(batch: BatchRequest) -> Response:
        """Many requests, answered in order. One that fails leaves the others alone."""
        return _response(*await bids.many(cast(list[msgspec.Raw], batch.requests)))

    return router


class _BoundedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_bounded(request: Request) -> Response:
            return await handle(_BoundedRequest(request.scope, request.receive))

        return handle_bounded


class _BoundedRequest(Request):
    """FastAPI's own `json` would parse whatever fits in the body."""

    async def json(self) -> Any:
        body = await self.body()
        try:
            if self.scope["path"] == MANY:
                return await split_batch(body)
            check_size(body)
        except ValidationError as error:
            located = [each | {"loc": ("body", *each["loc"])} for each in error.errors()]
            raise HTTPException(422, [problem.model_dump() for problem in problems(located)]) from None
        return await super().json()


def _response(status: int, body: bytes) -> Response:
    return Response(body, status, {"Retry-After": RETRY_AFTER} if status == 503 else None, "application/json")
