"""Bounds on the work that a worker holds, and so on every queue behind it."""

import math
import time

LEAST_LIMIT = 32
GROWTH, SHRINKAGE = 0.125, 0.5  # of the limit, for each quick and each slow answer
CALM_SECONDS = 1.0  # without a refusal, after which the limit is lifted


class Admission:
    """A fixed limit keeps memory flat. A lower one applies while the event loop cannot keep up, when even a
    fallback would come too late.

    A request's age is the CPU time that the loop has used since it came. A slow store or model leaves the
    loop idle, so that leads to fallbacks and never to refusals.
    """

    def __init__(self, most: int, busy_seconds: float) -> None:
        self._most, self._busy_seconds = most, busy_seconds
        self._limit = math.inf
        self._arrivals: dict[object, float] = {}  # the oldest first
        self._batches = 0
        self._strained_at = -math.inf

    def enter(self, request: object) -> bool:
        """False if there is no room. Otherwise `leave` must follow."""
        arrived, pending = time.thread_time(), len(self._arrivals)
        if time.monotonic() - self._strained_at > CALM_SECONDS:
            self._limit = math.inf
            if (
                pending >= 2 * LEAST_LIMIT
                and arrived - next(iter(self._arrivals.values())) > self._busy_seconds
            ):
                self._limit = pending / 2
        if pending >= self._limit:
            self._strained_at = time.monotonic()
            return False
        if pending + self._batches >= self._most:
            return False
        self._arrivals[request] = arrived
        return True

    def leave(self, request: object) -> None:
        slow = time.thread_time() - self._arrivals.pop(request) > self._busy_seconds
        self._limit = max(self._limit + (-SHRINKAGE if slow else GROWTH), LEAST_LIMIT)

    def enter_batch(self, places: int) -> bool:
        if admitted := len(self._arrivals) + self._batches < self._most:
            self._batches += places
        return admitted

    def leave_batch(self, places: int) -> None:
        self._batches -= places
