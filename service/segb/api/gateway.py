"""What every request passes first.

It answers a well-formed POST /bid itself, since FastAPI's routing and parsing cost more than the model does.
Anything else goes on to FastAPI, so every refusal of a body comes from there.
"""

import time
from itertools import product

from pydantic import ValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from segb.api.access import Access, Headers
from segb.api.bid_routes import BODY_LIMITS, ONE
from segb.api.bids import Bids
from segb.api.bodies import check_size
from segb.api.refusals import RETRY_AFTER
from segb.schemas import MAX_BODY_BYTES, BidRequest
from segb.serving.metrics import Metrics

JSON = b"application/json"
_parse = BidRequest.__pydantic_validator__.validate_json


class Gateway:
    def __init__(self, routes: ASGIApp, access: Access, bids: Bids, metrics: Metrics) -> None:
        self._routes, self._access, self._bids, self._seconds = routes, access, bids, metrics.request_seconds
        for route, status in product(BODY_LIMITS, (500, 503)):  # an alert sees no rise in a new series
            self._seconds.labels(route, status)
        self._bid_seconds = {status: self._seconds.labels(ONE, status) for status in (200, 409, 503)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._routes(scope, receive, send)
        began, headers = time.perf_counter(), dict(scope["headers"])
        # The path as it was sent, so that an escaped slash or newline stays inside its id.
        path = scope["path"] = scope["raw_path"].decode(errors="replace")
        refusal = self._access.refusal(path, headers)
        if refusal or path != ONE or scope["method"] != "POST" or not _is_plain_json(headers):
            return await (refusal or self._routes)(scope, receive, self._timed(scope, send, began))

        message = await receive()
        parts = [message.get("body", b"")]
        while message.get("more_body"):
            message = await receive()
            parts.append(message.get("body", b""))
        if message["type"] == "http.disconnect":
            return None
        body = b"".join(parts)
        try:
            check_size(body)
            status, answer = await self._bids.one(_parse(body))
        except ValidationError:
            return await self._routes(scope, _again(body, receive), self._timed(scope, send, began))
        except Exception:
            self._seconds.labels(ONE, 500).observe(time.perf_counter() - began)
            raise
        self._bid_seconds[status].observe(time.perf_counter() - began)
        fields = [(b"content-type", JSON), (b"content-length", b"%d" % len(answer))]
        if status == 503:
            fields.append((b"retry-after", RETRY_AFTER.encode()))
        await send({"type": "http.response.start", "status": status, "headers": fields})
        return await send({"type": "http.response.body", "body": answer})

    def _timed(self, scope: Scope, send: Send, began: float) -> Send:
        async def timed_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The route's pattern, never the path: ids must not become labels.
                path = scope["path"]
                route = getattr(scope.get("route"), "path_format", path if path in BODY_LIMITS else "other")
                self._seconds.labels(route, message["status"]).observe(time.perf_counter() - began)
            await send(message)

        return timed_send


def _is_plain_json(headers: Headers) -> bool:
    length = headers.get(b"content-length", b"")
    return (
        headers.get(b"content-type", b"").partition(b";")[0] == JSON
        and b"transfer-encoding" not in headers
        and length.isdigit()
        and int(length) <= MAX_BODY_BYTES
    )


def _again(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again
