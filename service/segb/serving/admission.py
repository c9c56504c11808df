"""Bounds on the work that a worker holds, and so on every queue behind it."""

import math
import time

LEAST_LIMIT = 64
GROWTH, SHRINKAGE = 0.125, 0.5  # of the limit, for each quick and each slow answer
CALM_SECONDS = 1.0  # without a refusal, after which the limit is lifted


class Admission:
    """A fixed limit keeps memory flat. A lower one applies while the event loop cannot keep up, when even a
    fallback would come too late.

    A batch's age is the CPU time that the loop has used since its first request came. A slow store or model
    leaves the loop idle, so that leads to fallbacks and never to refusals.
    """

    def __init__(self, most: int, busy_seconds: float) -> None:
        self.pending = 0  # requests
        self._most, self._busy_seconds = most, busy_seconds
        self._limit = math.inf
        self._began: dict[object, float] = {}  # by batch, the oldest first
        self._strained_at = -math.inf

    @property
    def is_full(self) -> bool:
        return self.pending >= self._most

    def admit(self) -> bool:
        """Whether a single request may join a batch."""
        if self.pending >= self._limit:
            self._strained_at = time.monotonic()
            return False
        return self.pending < self._most

    def begin(self, batch: object) -> None:
        self._began[batch] = now = time.thread_time()
        if time.monotonic() - self._strained_at > CALM_SECONDS:
            behind = (
                self.pending >= 2 * LEAST_LIMIT
                and now - next(iter(self._began.values())) > self._busy_seconds
            )
            self._limit = self.pending * 0.75 if behind else math.inf

    def end(self, batch: object, requests: int) -> None:
        slow = time.thread_time() - self._began.pop(batch) > self._busy_seconds
        self._limit = max(self._limit + requests * (-SHRINKAGE if slow else GROWTH), LEAST_LIMIT)
