"""POST /bid and POST /bid/batch: their routes, and a shortcut for a well-formed single bid."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, cast

import msgspec
from fastapi import APIRouter, HTTPException
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from segb.api.bids import JSON, Bids
from segb.api.bodies import check_size, split_batch
from segb.api.refusals import problems
from segb.api.requests import (
    MAX_BATCH_BODY_BYTES,
    MAX_BODY_BYTES,
    BatchRequest,
    BidRequest,
)
from segb.api.responses import BatchResponse, BidResponse, Conflict, Invalid, Refusal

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
        return await bids.one(request)

    @router.post(MANY, response_model=BatchResponse, max_body_size=BODY_LIMITS[MANY])
    async def bid_batch(batch: BatchRequest) -> Response:
        """Many requests, answered in order. One that fails leaves the others alone."""
        return await bids.many(cast(list[msgspec.Raw], batch.requests))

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


@dataclass
class BidShortcut:
    """Answers a well-formed bid without FastAPI's routing and parsing, which cost more than the model does.

    Anything else goes on to the routes above, so every refusal is theirs.
    """

    app: ASGIApp
    bids: Bids

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not _is_plain_bid(scope):
            await self.app(scope, receive, send)
            return
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:
            return
        try:
            check_size(body)
            request = BidRequest.model_validate_json(body)
        except ValidationError:
            await self.app(scope, _again(body, receive), send)
        else:
            response = await self.bids.one(request)
            await response(scope, receive, send)


def _is_plain_bid(scope: Scope) -> bool:
    if scope.get("method") != "POST" or scope["path"] != ONE:
        return False
    headers = Headers(scope=scope)
    length = headers.get("content-length", "")
    return (
        headers.get("content-type", "").partition(";")[0] == JSON
        and "transfer-encoding" not in headers
        and length.isdecimal()
        and int(length) <= MAX_BODY_BYTES
    )


def _again(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again
