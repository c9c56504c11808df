"""What every request passes through. These are plain ASGI, which costs far less than BaseHTTPMiddleware."""

import time
from dataclasses import dataclass
from itertools import product

from fastapi import FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from segb.api.access import Access
from segb.api.bid_routes import BODY_LIMITS, BidShortcut
from segb.api.bids import Bids
from segb.serving.metrics import Metrics
from segb.settings import Settings


def add_middleware(app: FastAPI, settings: Settings, bids: Bids, metrics: Metrics) -> None:
    """The last one added is the first to see a request."""
    app.add_middleware(BidShortcut, bids=bids)
    app.add_middleware(Access, api_key=settings.api_key, admin_key=settings.admin_key)
    app.add_middleware(KeepEscapes)
    app.add_middleware(TimeRequests, metrics=metrics)


@dataclass
class KeepEscapes:
    """Routes on the path as it was sent, so that an escaped slash or newline stays inside its id."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["path"] = scope["raw_path"].decode(errors="replace")
        await self.app(scope, receive, send)


@dataclass
class TimeRequests:
    app: ASGIApp
    metrics: Metrics

    def __post_init__(self) -> None:
        for route, status in product(BODY_LIMITS, (500, 503)):  # an alert sees no rise in a new series
            self.metrics.request_seconds.labels(route, status)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, answered = time.perf_counter(), False

        def observe(status: int) -> None:
            nonlocal answered
            answered, path = True, scope["path"]
            # The route's pattern, never the path: ids must not become labels.
            route = getattr(scope.get("route"), "path_format", path if path in BODY_LIMITS else "other")
            self.metrics.request_seconds.labels(route, status).observe(time.perf_counter() - began)

        async def timed_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                observe(message["status"])
            await send(message)

        try:
            await self.app(scope, receive, timed_send)
        except Exception:
            if scope["type"] == "http" and not answered:
                observe(500)  # Starlette sends it from further out
            raise
