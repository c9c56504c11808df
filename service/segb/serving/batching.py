"""Micro-batching that adds no wait: a batch is whatever arrived while the last one ran."""

import asyncio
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

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    async def submit(self, item: Item, deadline: float | None = None) -> Result:
        """The item's result, or its batch's error, or TimeoutError at `deadline` on the loop's clock.

        An item that times out leaves the queue. If its batch has begun, its result is thrown away.
        """
        loop = asyncio.get_running_loop()
        if deadline is not None and loop.time() >= deadline:
            raise TimeoutError
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting[future] = item
        if self._worker is None or self._worker.done():
            self._worker = loop.create_task(self._drain())
        try:
            async with asyncio.timeout_at(deadline):
                return await future
        finally:
            self._waiting.pop(future, None)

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
