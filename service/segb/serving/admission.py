"""Bounds on the work that a worker holds, and so on every queue behind it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

LEAST_WINDOW = 12
GROWTH, SHRINKAGE = 0.125, 0.5  # of the window, for each quick and each slow answer
CALM_SECONDS = 1.0  # without a refusal, after which the window opens wide


class OverloadedError(Exception):
    """There is no room for another request."""


class Admission:
    """A fixed bound, which keeps memory flat."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pending = 0

    @contextmanager
    def hold(self, places: int) -> Iterator[None]:
        if self._pending >= self._limit:
            raise OverloadedError
        self._pending += places
        try:
            yield
        finally:
            self._pending -= places


class Window:
    """A bound that narrows while the event loop cannot keep up, when even a fallback would come too late.

    A request's age is the CPU time that the loop has used since it came. A slow store or model leaves the
    loop idle, so that leads to fallbacks and never to refusals.
    """

    def __init__(self, busy_seconds: float) -> None:
        self._busy_seconds = busy_seconds
        self._size = math.inf
        self._arrivals: dict[object, float] = {}  # the oldest first
        self._strained_at = -math.inf

    @contextmanager
    def hold(self) -> Iterator[None]:
        arrived, pending = time.thread_time(), len(self._arrivals)
        if time.monotonic() - self._strained_at > CALM_SECONDS:
            oldest = next(iter(self._arrivals.values()), arrived)
            self._size = math.inf
            if arrived - oldest > self._busy_seconds and pending >= 4 * LEAST_WINDOW:
                self._size = 2 * LEAST_WINDOW
        if pending >= self._size:
            self._strained_at = time.monotonic()
            raise OverloadedError
        self._arrivals[request := object()] = arrived
        try:
            yield
        finally:
            del self._arrivals[request]
            slow = time.thread_time() - arrived > self._busy_seconds
            self._size = max(self._size + (-SHRINKAGE if slow else GROWTH), LEAST_WINDOW)
