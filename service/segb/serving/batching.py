"""Micro-batching that adds no wait: a batch is whatever arrived while the last one ran."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    def __init__(
        self, handle: Callable[[Sequence[Item]], Awaitable[Sequence[Result]]], batch_size: int
    ) -> None:
        self._handle = handle
        self._batch_size = batch_size
        self._waiting: dict[asyncio.Future[Result], Item] = {}
        self._worker: asyncio.Task[None] | None = None
        # One timer, for the earliest deadline. One for each item would take a tenth of a request's time.
        self._deadlines: dict[asyncio.Future[Result], float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    async def submit(self, item: Item, deadline: float = math.inf) -> Result:
        """The item's result, or its batch's error, or TimeoutError at `deadline` on the loop's clock.

        An item that times out leaves the queue. If its batch has begun, its result is thrown away.
        """
        loop = asyncio.get_running_loop()
        if loop.time() >= deadline:
            raise TimeoutError
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting[future], self._deadlines[future] = item, deadline
        self._wake_by(deadline)
        if self._worker is None or self._worker.done():
            self._worker = loop.create_task(self._drain())
        try:
            return await future
        finally:
            self._waiting.pop(future, None)
            self._deadlines.pop(future, None)

    async def _drain(self) -> None:
        while self._waiting:
            futures = list(islice(self._waiting, self._batch_size))
            try:
                results = await self._handle([self._waiting.pop(future) for future in futures])
                for future, result in zip(futures, results, strict=True):
                    if not future.done():
                        future.set_result(result)
            except Exception as error:
                for future in futures:
                    if not future.done():
                        future.set_exception(error)

    def _wake_by(self, deadline: float) -> None:
        if deadline < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_due = (
                asyncio.get_running_loop().call_at(deadline, self._expire),
                deadline,
            )

    def _expire(self) -> None:
        now = max(asyncio.get_running_loop().time(), self._timer_due)  # a timer may ring a little early
        for future in [future for future, deadline in self._deadlines.items() if deadline <= now]:
            del self._deadlines[future]
            self._waiting.pop(future, None)
            if not future.done():
                future.set_exception(TimeoutError())
        self._timer, self._timer_due = None, math.inf
        self._wake_by(min(self._deadlines.values(), default=math.inf))
