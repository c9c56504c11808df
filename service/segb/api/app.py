"""Puts one worker's parts together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import FastAPI

from segb.api.bid_routes import BidShortcut, bid_routes
from segb.api.bids import BATCH_LANES, Bids
from segb.api.history_routes import history_routes
from segb.api.middleware import KeepEscapes, RequireKey, TimeRequests
from segb.api.refusals import add_refusals
from segb.api.status_routes import status_routes
from segb.history.store import Store, StoreError, history_key
from segb.serving.bidder import Bidder, Deadline
from segb.serving.histories import Histories
from segb.serving.inference import Inference, ServedModel
from segb.serving.metrics import Metrics
from segb.settings import Settings

CONNECT_MS = 1000


def create_app(settings: Settings, model: ServedModel, store: Store) -> FastAPI:
    """An app that serves a warm model. It closes the store when it stops."""
    metrics = Metrics()
    metrics.model.labels(model.version, model.provider).set(1)
    histories = Histories(store, metrics)
    inference = Inference(model, max_waiting=max(settings.max_pending // 4, BATCH_LANES))
    bids = Bids(settings, Bidder(histories, inference), metrics)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with suppress(StoreError):  # connects ahead of the first bid, or logs why it cannot
            await histories.read(history_key("", ""), Deadline.after(CONNECT_MS).answer_by)
        yield
        await store.close()

    app = FastAPI(title="segb", version=version("segb"), lifespan=lifespan, redoc_url=None)
    app.include_router(bid_routes(bids))
    app.include_router(history_routes(histories))
    app.include_router(status_routes(inference, metrics))
    add_refusals(app)
    # The last one added is the first to see a request.
    app.add_middleware(BidShortcut, bids=bids)
    if settings.api_key:
        app.add_middleware(RequireKey, key=settings.api_key)
    app.add_middleware(KeepEscapes)
    app.add_middleware(TimeRequests, metrics=metrics)
    return app
