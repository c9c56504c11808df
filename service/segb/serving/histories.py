"""The store as the pipeline sees it: under a deadline, with its faults counted."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from segb.serving.metrics import Metrics
from segb.storage.codec import CorruptError, NewerFormatError, decode
from segb.storage.history import History
from segb.storage.store import Change, Store, StoreError, WriteRefusedError

SECONDS_BETWEEN_WARNINGS = 10
SILENT_SECONDS = 0.5  # a read that fails after this long was not refused, but left unanswered

logger = logging.getLogger(__name__)

Item = TypeVar("Item")


class Histories:
    """Every method raises StoreError when the store fails or is late. One call's keys share a shard."""

    def __init__(self, store: Store, metrics: Metrics, life_seconds: float) -> None:
        self._store, self._metrics = store, metrics
        self.life_seconds = life_seconds  # of a history, after its last write
        self._seconds = {kind: metrics.stage_seconds.labels(kind) for kind in ("read", "write")}
        self._calls: set[asyncio.Task[Any]] = set()
        self._silent: set[str] = set()  # shards, which no request waits for until they reply again
        self._warned_at = -math.inf

    def by_shard(self, items: list[Item], key: Callable[[Item], str]) -> list[list[Item]]:
        if not self._store.is_sharded:
            return [items]
        shards = defaultdict(list)
        for item in items:
            shards[self._store.shard(key(item))].append(item)
        return list(shards.values())

    async def read(self, keys: Sequence[str], deadline: float) -> Sequence[bytes]:
        if not keys:
            return []
        if self._silent and self._store.shard(keys[0]) in self._silent:
            self._count("read", "it has stopped replying", len(keys))
            raise StoreError("it has stopped replying")
        return await self._call("read", len(keys), self._read(keys), deadline)

    async def read_older(self, key: str, deadline: float) -> bytes:
        return await self._call("read", 1, self._store.read_older(key), deadline)

    async def swap(
        self, changes: Sequence[Change], deadline: float
    ) -> Sequence[bytes | WriteRefusedError | None]:
        results = await self._call("write", len(changes), self._store.swap(changes), deadline)
        if any(results) and (refused := [each for each in results if isinstance(each, WriteRefusedError)]):
            self._count("write", str(refused[0]), len(refused))
        return results

    async def delete(self, keys: Sequence[str], deadline: float) -> None:
        for key in keys:
            await self._call("write", 1, self._store.delete(key), deadline)

    def decode(self, stored: bytes) -> History | None:
        return self.decode_as(decode, stored)

    def decode_as(self, decoder: Callable[[bytes], Item], stored: bytes) -> Item | None:
        """A corrupt value starts afresh. One in a newer format is None, and must be left as it is."""
        try:
            return decoder(stored)
        except CorruptError:
            self._count("corrupt", "its checksum or layout is wrong")
            return decoder(b"")
        except NewerFormatError:
            self._count("newer", "a later version of segb wrote it")
            return None

    async def _read(self, keys: Sequence[str]) -> Sequence[bytes]:
        """Notices a frozen Redis, which would otherwise cost every request its whole deadline."""
        began = time.monotonic()
        try:
            return await self._store.read(keys)
        except StoreError:
            shard = self._store.shard(keys[0])
            if time.monotonic() - began > SILENT_SECONDS and shard not in self._silent:
                self._silent.add(shard)
                self._in_background(self._wait_for_a_reply(keys[0])).add_done_callback(
                    lambda _: self._silent.discard(shard)
                )
            raise

    async def _wait_for_a_reply(self, key: str) -> None:
        while True:
            began = time.monotonic()
            try:
                await self._store.read([key])
                return
            except StoreError:
                if time.monotonic() - began <= SILENT_SECONDS:
                    return

    async def _call(self, kind: str, count: int, work: Coroutine[Any, Any, Item], deadline: float) -> Item:
        """A late call is left to finish: cancelling it would close its connection."""
        began, task = time.perf_counter(), self._in_background(work)
        try:
            await asyncio.wait([task], timeout=deadline - asyncio.get_running_loop().time())
            if not task.done():
                raise StoreError("no reply in time")
            return task.result()
        except StoreError as error:
            self._count(kind, str(error), count)
            raise
        finally:
            self._seconds[kind].observe(time.perf_counter() - began)

    def _in_background(self, work: Coroutine[Any, Any, Item]) -> asyncio.Task[Item]:
        task = asyncio.create_task(work)
        self._calls.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._calls.discard(task)
        if not task.cancelled():
            task.exception()  # or a late failure would be logged as never retrieved

    def _count(self, kind: str, cause: str, count: int = 1) -> None:
        self._metrics.history_faults.labels(kind).inc(count)
        if time.monotonic() - self._warned_at >= SECONDS_BETWEEN_WARNINGS:
            self._warned_at = time.monotonic()
            logger.warning(
                "History fault (%s) in %s: %s", kind, self._store.name, cause, extra={"kind": kind}
            )
