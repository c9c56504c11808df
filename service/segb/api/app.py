"""Puts one worker's parts together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import FastAPI

from segb.api.bid_routes import bid_routes
from segb.api.bids import BATCH_LANES, Bids
from segb.api.history_routes import history_routes
from segb.api.middleware import add_middleware
from segb.api.refusals import add_refusals
from segb.api.rollout_routes import rollout_routes
from segb.api.status_routes import status_routes
from segb.history.store import Store, StoreError, history_key
from segb.recording.recorder import open_recorder
from segb.rollout.archive import Archive
from segb.rollout.chores import in_background
from segb.rollout.follower import Follower
from segb.rollout.shelf import Shelf
from segb.rollout.state import Base, Shelved
from segb.runtime.bundle import STARTER
from segb.serving.bidder import Bidder, Deadline
from segb.serving.device_recovery import DeviceRecovery
from segb.serving.histories import Histories
from segb.serving.inference import Inference
from segb.serving.metrics import Metrics
from segb.serving.redis_memory import watch_redis_memory
from segb.serving.watch import ServedModel
from segb.settings import Settings

CONNECT_MS = 1000
PROCESS_METRICS_SECONDS = 2


def create_app(settings: Settings, model: ServedModel, store: Store) -> FastAPI:
    """An app that starts from a warm model. It closes the store when it stops."""
    metrics = Metrics()
    histories = Histories(store, metrics)
    shelf = Shelf(settings.models_folder, settings.model)

    def queued(model: ServedModel) -> Inference:
        return Inference(model, metrics, max_waiting=max(settings.max_pending // 4, BATCH_LANES))

    def load(model: Shelved | Base) -> Inference:
        return queued(settings.load(shelf.read(model)))

    follower = Follower(queued(model), settings.model != STARTER, store, shelf, load, metrics)
    archive = Archive(store, settings.history_ttl_seconds, follower.refresh)
    recovery = DeviceRecovery(lambda: follower.lineup.models, supervised=settings.workers > 1)
    recorder = open_recorder(settings, metrics)
    bids = Bids(settings, Bidder(histories, follower, metrics, recorder), metrics)

    async def measure_process() -> None:
        while True:
            metrics.measure_process()
            await asyncio.sleep(PROCESS_METRICS_SECONDS)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with suppress(StoreError):  # connects ahead of the first bid, or logs why it cannot
            await histories.read(history_key("", ""), Deadline.after(CONNECT_MS).answer_by)
        await follower.catch_up()
        async with in_background(
            *follower.chores(),
            archive.run(),
            measure_process(),
            recovery.run(),
            watch_redis_memory(settings, metrics),
        ):
            yield
        if recorder:
            recorder.close()
        await store.close()

    app = FastAPI(title="segb", version=version("segb"), lifespan=lifespan, redoc_url=None)
    app.include_router(bid_routes(bids))
    app.include_router(history_routes(histories))
    app.include_router(rollout_routes(settings, follower, shelf, archive))
    app.include_router(status_routes(follower, recovery, metrics))
    add_refusals(app)
    add_middleware(app, settings, bids, metrics)
    return app
