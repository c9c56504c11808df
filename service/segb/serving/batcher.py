"""Gathers lone requests for the pipeline. A batch is whatever arrived while the last one ran."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from segb.serving.admission import Admission
from segb.serving.pipeline import Answer, Deadline, Stale
from segb.storage.history import BidInput

MOST_REQUESTS = 256
OVERLAP_SECONDS = 0.005  # a batch that takes longer, as for a distant store, holds the next one up no more
# After a batch this large, the next gathers for this long. Small ones waste the CPU on fixed costs.
BUSY_REQUESTS, BUSY_SECONDS = 10, 0.008

Result = Answer | Stale


class Batcher:
    def __init__(
        self,
        answer: Callable[[Sequence[BidInput], Deadline], Awaitable[list[Result]]],
        admission: Admission,
        deadline_ms: float,
    ) -> None:
        self._answer, self._admission, self._deadline_ms = answer, admission, deadline_ms
        self._gathering: _Batch | None = None
        self._running: set[asyncio.Task[None]] = set()
        self._is_busy = False

    def submit(self, bid: BidInput) -> asyncio.Future[Result]:
        loop, batch = asyncio.get_running_loop(), self._gathering
        if batch is None:
            batch = self._gathering = _Batch(Deadline.after(self._deadline_ms))
            self._admission.begin(batch)
            if self._is_busy:
                batch.timer = loop.call_later(BUSY_SECONDS, self._start, batch)
            elif self._running:
                batch.timer = loop.call_later(OVERLAP_SECONDS, self._start, batch)
            else:
                self._start(batch)
        batch.bids.append(bid)
        self._admission.pending += 1
        batch.futures.append(future := loop.create_future())
        if len(batch.bids) == MOST_REQUESTS:
            self._gathering = None
            self._start(batch)
        return future

    def _start(self, batch: "_Batch") -> None:
        """It goes on gathering until its task runs, which is after the requests that have been read."""
        if not batch.started:
            batch.started = True
            if batch.timer:
                batch.timer.cancel()
            self._running.add(asyncio.create_task(self._run(batch)))

    async def _run(self, batch: "_Batch") -> None:
        if self._gathering is batch:
            self._gathering = None
        self._is_busy = len(batch.bids) >= BUSY_REQUESTS
        try:
            for future, result in zip(
                batch.futures, await self._answer(batch.bids, batch.deadline), strict=True
            ):
                if not future.done():
                    future.set_result(result)
        except Exception as error:
            for future in batch.futures:
                if not future.done():
                    future.set_exception(error)
        finally:
            self._admission.pending -= len(batch.bids)
            self._admission.end(batch, len(batch.bids))
            self._running.discard(asyncio.current_task())
            if self._gathering and not self._running and not self._is_busy:
                self._start(self._gathering)


class _Batch:
    def __init__(self, deadline: Deadline) -> None:
        self.deadline = deadline  # its first request's
        self.bids: list[BidInput] = []
        self.futures: list[asyncio.Future[Result]] = []
        self.timer: asyncio.TimerHandle | None = None
        self.started = False
