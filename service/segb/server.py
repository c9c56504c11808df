"""Starts the service: one worker, or several under a parent that loads no model and touches no GPU."""

import gc
import logging.config
import multiprocessing
import os
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import uvicorn
from pydantic import TypeAdapter
from uvicorn.config import STARTUP_FAILURE

from segb.api.access import is_loopback
from segb.api.app import create_app
from segb.api.connections import LimitedConnection, raise_open_file_limit
from segb.api.gateway import Gateway
from segb.errors import SegbError
from segb.logs import log_config
from segb.runtime.bundle import read_bundle
from segb.runtime.model import BundleModel
from segb.serving.metrics import SHARED_FOLDER_VARIABLE
from segb.settings import Settings
from segb.storage.redis_store import RedisStore
from segb.storage.sqlite_store import SqliteStore
from segb.storage.store import Store

WORKER_SETTINGS_VARIABLE = "SEGB_WORKER_SETTINGS"
FAILURE = "failure"  # the file in which a worker tells its parent why it cannot start
KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep theirs, so that they are the ones to close
YOUNG_OBJECTS = 20_000  # between collections. At Python's 700, requests under way are scanned again and again
SWITCH_SECONDS = (
    0.0002  # that a thread waits for the interpreter. At Python's 5 ms, it would outwait its work
)
LOADING_SECONDS = 60  # loading CUDA or a large model can keep a worker from answering its parent
SHUTDOWN_SECONDS = 25  # for requests in flight; longer than a batch's default deadline

logger = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    if not settings.api_key and not is_loopback(settings.host):
        raise SegbError(f"Listening on {settings.host!r} would let others set bids. Set SEGB_API_KEY first.")
    if settings.admin_key and settings.admin_key == settings.api_key:
        raise SegbError("SEGB_ADMIN_KEY must differ from SEGB_API_KEY, or the ad engine could deploy models.")
    logging.config.dictConfig(log_config())
    raise_open_file_limit()
    if settings.workers == 1:
        listen(build(settings, settings.load(read_bundle(settings.model))), settings)
        return
    with TemporaryDirectory(prefix="segb-metrics-") as folder:
        os.environ[SHARED_FOLDER_VARIABLE] = folder
        os.environ[WORKER_SETTINGS_VARIABLE] = TypeAdapter(Settings).dump_json(settings).decode()
        listen(f"{__name__}:{worker_app.__name__}", settings)
        if (failure := Path(folder, FAILURE)).exists():
            raise SegbError(failure.read_text("utf-8"))


def worker_app() -> Gateway:
    Thread(target=_stop_with_the_parent, daemon=True).start()
    settings = TypeAdapter(Settings).validate_json(os.environ[WORKER_SETTINGS_VARIABLE])
    try:
        return build(settings, settings.load(read_bundle(settings.model)))
    except SegbError as error:
        Path(os.environ[SHARED_FOLDER_VARIABLE], FAILURE).write_text(str(error), "utf-8")
        # That status stops the server, where any other would start another worker. A slow exit would leave
        # the parent waiting for an answer to its health check.
        os._exit(STARTUP_FAILURE)


def open_store(settings: Settings) -> Store:
    deadline_seconds = settings.deadline_ms / 1000
    if settings.redis_url:
        timeout = max(deadline_seconds, 1.0)
        return RedisStore(settings.redis_url, settings.history_ttl_seconds, timeout, settings.redis_password)
    return SqliteStore(settings.state_dir, settings.history_ttl_seconds, deadline_seconds / 2)


def build(settings: Settings, model: BundleModel) -> Gateway:
    store = open_store(settings)
    app = create_app(settings, model, store)
    logger.info(
        "Starting from %s on %s in %s, history in %s",
        model.version,
        model.provider,
        model.precision,
        store.name,
    )
    gc.freeze()  # a full collection then skips the libraries' objects, and pauses no request for long
    gc.set_threshold(YOUNG_OBJECTS)
    sys.setswitchinterval(SWITCH_SECONDS)
    return app


def listen(app: Gateway | str, settings: Settings) -> None:
    uvicorn.run(
        app,
        factory=isinstance(app, str),
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        http=LimitedConnection,
        ws="none",  # an upgraded connection would leave those limits behind
        access_log=False,
        proxy_headers=False,  # nothing reads the client's address
        server_header=False,
        log_config=log_config(),
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_worker_healthcheck=LOADING_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )


def _stop_with_the_parent() -> None:
    """The workers of a killed server would otherwise keep its port from the next one."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
