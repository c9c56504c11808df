"""Compresses and measures the record on a thread of its own, so that no write waits for it."""

import logging
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread

from segb.serving.metrics import Metrics
from segb.storage.record_files import (
    ABANDONED_SECONDS,
    COMPRESSED,
    PARTIAL,
    PLAIN,
    Segments,
    compress,
    compressed,
)

ROUND_SECONDS = 60
NICENESS = 10  # bids come first
DAY_SECONDS = 24 * 3600

logger = logging.getLogger(__name__)


class Upkeep:
    def __init__(self, segments: Segments, metrics: Metrics) -> None:
        self._segments, self._metrics = segments, metrics
        metrics.record_limit.set(segments.limit_bytes)
        self._finished: SimpleQueue[Path | None] = SimpleQueue()  # None stops the thread
        self._thread = Thread(target=self._run, name="record upkeep", daemon=True)
        self._thread.start()

    def take(self, finished: Path) -> None:
        self._finished.put(finished)

    def close(self) -> None:
        self._finished.put(None)
        self._thread.join(timeout=3)

    def _run(self) -> None:
        if sys.platform == "linux":  # where a thread has a priority of its own
            os.nice(NICENESS)
        while True:
            with suppress(OSError):  # the recorder reports a folder that is out of order
                self._measure()
                self._clear_the_abandoned()
            with suppress(Empty):
                if not (path := self._finished.get(timeout=ROUND_SECONDS)):
                    return
                _compress(path)

    def _clear_the_abandoned(self) -> None:
        """What workers left that have stopped, or fell idle, or could not compress."""
        for path, status in self._segments.files(PLAIN, PARTIAL).items():
            if not self._finished.empty():
                return
            if time.time() - status.st_mtime < ABANDONED_SECONDS:
                continue
            if path.match(PARTIAL):
                path.unlink(missing_ok=True)
            elif not compressed(path).exists() and not _compress(path):
                return

    def _measure(self) -> None:
        since = time.time() - DAY_SECONDS
        files = self._segments.files(PLAIN, COMPRESSED).values()
        self._metrics.record_day.set(sum(status.st_size for status in files if status.st_mtime > since))
        self._metrics.record_free.set(shutil.disk_usage(self._segments.folder).free)


def _compress(path: Path) -> bool:
    try:
        compress(path)
    except OSError as error:
        logger.warning("Cannot compress %s: %s", path, error)
        return False
    return True
