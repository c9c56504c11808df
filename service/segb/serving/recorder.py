"""Takes decisions from the request's path, and writes them on a thread."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from threading import Event, Thread

from segb.serving.metrics import Metrics
from segb.serving.record_upkeep import Upkeep
from segb.settings import Settings
from segb.storage.history import Decision, Placed
from segb.storage.record_files import Segments
from segb.storage.record_lines import lines

WRITE_SECONDS = 0.2
RETRY_SECONDS = 10  # between tries at a folder that failed, while there is nothing to write
MOST_WAITING = 20_000

logger = logging.getLogger(__name__)


class Recorder:
    """A disk that is slow or full costs records, which are counted, and never a bid."""

    def __init__(self, segments: Segments, metrics: Metrics) -> None:
        self._segments = segments
        self._written, self._lost = (metrics.decision_records.labels(fate) for fate in ("written", "lost"))
        self._waiting: deque[tuple[int, bytes]] = deque()  # batches of lines, each with its count
        self._taken = self._written_out = 0  # lines. Each has one thread that changes it
        self._failing = metrics.record_failing
        self._closing = Event()
        self._failed_at: float | None = None
        self._probe()
        self._upkeep = Upkeep(segments, metrics)
        self._thread = Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def add(self, requests: Sequence[Placed], decisions: Sequence[Decision], recorded: bool) -> None:
        if self._taken - self._written_out < MOST_WAITING:
            self._taken += len(requests)
            self._waiting.append((len(requests), lines(requests, decisions, recorded)))
        else:
            self._lost.inc(len(requests))

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=5)
        self._upkeep.close()

    def _run(self) -> None:
        while not self._closing.wait(WRITE_SECONDS):
            self._write()
            if self._failed_at is not None and time.monotonic() - self._failed_at > RETRY_SECONDS:
                self._probe()
        self._write()

    def _write(self) -> None:
        batches = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if not (count := sum(count for count, _ in batches)):
            return
        self._written_out += count
        try:
            finished = self._segments.append(b"".join(text for _, text in batches))
        except OSError as error:
            self._report(error)
            self._lost.inc(count)
        else:
            self._report(None)
            self._written.inc(count)
            if finished:
                self._upkeep.take(finished)

    def _probe(self) -> None:
        try:
            self._segments.probe()
        except OSError as error:
            self._report(error)
        else:
            self._report(None)

    def _report(self, error: OSError | None) -> None:
        folder = self._segments.folder
        if error and self._failed_at is None:
            logger.error("Cannot write the decision record in %s, so it is being lost: %s", folder, error)
        elif not error and self._failed_at is not None:
            logger.info("The decision record in %s is being written again", folder)
        self._failed_at = time.monotonic() if error else None
        self._failing.set(bool(error))


def open_recorder(settings: Settings, metrics: Metrics) -> Recorder | None:
    if not settings.record_megabytes:
        return None
    return Recorder(Segments(settings.record_folder, settings.record_megabytes * 10**6), metrics)
