"""Takes decisions from the request's path at the cost of an append, and writes them on a thread."""

import logging
import time
from collections import deque
from threading import Event, Thread

from segb.history.entries import Decision, Question
from segb.recording.line import line
from segb.recording.segments import Segments
from segb.serving.metrics import Metrics
from segb.settings import Settings

WRITE_SECONDS = 0.2
MOST_WAITING = 20_000
LINES_AT_ONCE = 64  # made between two chances for the event loop to run

logger = logging.getLogger(__name__)


class Recorder:
    """A disk that is slow or full costs records, which are counted, and never a bid."""

    def __init__(self, segments: Segments, metrics: Metrics) -> None:
        self._segments = segments
        self._written, self._lost = (metrics.decision_records.labels(fate) for fate in ("written", "lost"))
        self._waiting: deque[tuple[Question, Decision, bool, float]] = deque()
        self._closing, self._failing = Event(), False
        self._thread = Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def add(self, question: Question, decision: Decision, recorded: bool) -> None:
        if len(self._waiting) < MOST_WAITING:
            self._waiting.append((question, decision, recorded, time.time()))
        else:
            self._lost.inc()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=5)

    def _run(self) -> None:
        while not self._closing.wait(WRITE_SECONDS):
            self._write()
        self._write()

    def _write(self) -> None:
        lines = []
        for count in range(1, len(self._waiting) + 1):
            lines.append(line(*self._waiting.popleft()))
            if count % LINES_AT_ONCE == 0:
                time.sleep(0)
        if not lines:
            return
        try:
            self._segments.append(b"".join(lines))
        except OSError as error:
            self._lost.inc(len(lines))
            if not self._failing:
                logger.error("Decision records are being lost: %s", error)
            self._failing = True
        else:
            self._written.inc(len(lines))
            self._failing = False


def open_recorder(settings: Settings, metrics: Metrics) -> Recorder | None:
    if not settings.record_megabytes:
        return None
    return Recorder(Segments(settings.record_folder, settings.record_megabytes * 10**6), metrics)
