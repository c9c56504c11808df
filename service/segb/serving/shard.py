"""Batched reads and writes of one shard of the store, which stop waiting for it once it has gone silent."""

import asyncio
import time
from collections.abc import Sequence

from segb.history.store import Change, Store, StoreError, WriteRefusedError
from segb.serving.batching import Batcher

STORE_BATCH = 128
SILENT_SECONDS = 0.5  # a read that fails after this long was not refused, but left unanswered


class Shard:
    """Without that, a frozen Redis would cost each request its deadline, and a large batch all of its own."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._reads = Batcher(self._read_batch, STORE_BATCH)
        self._writes = Batcher(store.swap, STORE_BATCH)
        self._probe: asyncio.Task[None] | None = None

    async def read(self, key: str, deadline: float) -> bytes:
        if self._probe:
            raise StoreError("it has stopped replying")
        return await self._reads.submit(key, deadline)

    async def swap(self, change: Change, deadline: float) -> bytes | None:
        result = await self._writes.submit(change, deadline)
        if isinstance(result, WriteRefusedError):
            raise result
        return result

    async def _read_batch(self, keys: Sequence[str]) -> Sequence[bytes]:
        began = time.monotonic()
        try:
            return await self._store.read(keys)
        except StoreError:
            if time.monotonic() - began > SILENT_SECONDS and not self._probe:
                self._probe = asyncio.create_task(self._wait_for_a_reply(keys[0]))
            raise

    async def _wait_for_a_reply(self, key: str) -> None:
        try:
            while True:
                began = time.monotonic()
                try:
                    await self._store.read([key])
                    return
                except StoreError:
                    if time.monotonic() - began <= SILENT_SECONDS:
                        return
        finally:
            self._probe = None
