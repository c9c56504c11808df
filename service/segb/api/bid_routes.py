"""POST /bid and POST /bid/batch: their routes, and a shortcut to them for well-formed bodies."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec
from fastapi import APIRouter
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from segb.api.bids import JSON, Bids
from segb.api.requests import (
    MAX_BATCH_BODY_BYTES,
    MAX_BATCH_REQUESTS,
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
        return await bids.many(batch.requests, BidRequest.model_validate)

    return router


class _UnparsedBatch(msgspec.Struct, forbid_unknown_fields=True):
    requests: list[msgspec.Raw]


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
        if response := await self._answer(scope["path"], body):
            await response(scope, receive, send)
            return
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self.app(scope, receive_again, send)

    async def _answer(self, path: str, body: bytes) -> Response | None:
        request = batch = None
        with suppress(ValidationError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            if path == ONE:
                request = BidRequest.model_validate_json(body)
            else:
                batch = msgspec.json.decode(body, type=_UnparsedBatch)
        if request:
            return await self.bids.one(request)
        if batch and len(batch.requests) <= MAX_BATCH_REQUESTS:
            return await self.bids.many(
                batch.requests, lambda item: BidRequest.model_validate_json(bytes(item))
            )
        return None


def _is_plain_bid(scope: Scope) -> bool:
    if scope.get("method") != "POST" or scope["path"] not in BODY_LIMITS:
        return False
    headers = Headers(scope=scope)
    length = headers.get("content-length", "")
    return (
        headers.get("content-type", "").partition(";")[0] == JSON
        and "transfer-encoding" not in headers
        and length.isdecimal()
        and int(length) <= BODY_LIMITS[scope["path"]]
    )
