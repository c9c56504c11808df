"""The store as one request sees it: batched with other requests, under a deadline, its faults counted."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from segb.history.codec import CorruptError, NewerFormatError, decode
from segb.history.entries import History
from segb.history.store import Change, Store, StoreError, outcome_key
from segb.serving.metrics import Metrics
from segb.serving.shard import Shard

SECONDS_BETWEEN_WARNINGS = 10

logger = logging.getLogger(__name__)


class Histories:
    """Every method raises StoreError when the store fails or is late."""

    def __init__(self, store: Store, metrics: Metrics) -> None:
        self._store = store
        self._metrics = metrics
        self._shards: defaultdict[str, Shard] = defaultdict(lambda: Shard(store))
        self._seconds = {kind: metrics.stage_seconds.labels(kind) for kind in ("read", "write")}
        self._warned_at = -math.inf

    async def read(self, key: str, deadline: float) -> bytes:
        with self._measured("read"):
            return await self._shards[self._store.shard(key)].read(key, deadline)

    async def swap(self, change: Change, deadline: float) -> bytes | None:
        """None once it is written, or else the value that another writer put there first."""
        with self._measured("write"):
            return await self._shards[self._store.shard(change.key)].swap(change, deadline)

    async def delete(self, key: str, deadline: float) -> None:
        with self._measured("write"):
            async with asyncio.timeout_at(deadline):
                await self._store.delete(key)
                await self._store.delete(outcome_key(key))

    def decode(self, stored: bytes) -> History | None:
        """A corrupt history starts afresh. One in a newer format is None, and must be left as it is."""
        try:
            return decode(stored)
        except CorruptError:
            self._count("corrupt", "its checksum or layout is wrong")
            return History()
        except NewerFormatError:
            self._count("newer", "a later version of segb wrote it")
            return None

    @contextmanager
    def _measured(self, kind: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        except TimeoutError:
            self._count(kind, "no reply in time")
            raise StoreError("no reply in time") from None
        except StoreError as error:
            self._count(kind, str(error))
            raise
        finally:
            self._seconds[kind].observe(time.perf_counter() - began)

    def _count(self, kind: str, cause: str) -> None:
        self._metrics.history_faults.labels(kind).inc()
        if time.monotonic() - self._warned_at >= SECONDS_BETWEEN_WARNINGS:
            self._warned_at = time.monotonic()
            logger.warning(
                "History fault (%s) in %s: %s", kind, self._store.name, cause, extra={"kind": kind}
            )
