"""Histories in Redis, shared by any number of replicas."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast
from urllib.parse import urlsplit

import redis.exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from segb.errors import SegbError
from segb.history.codec import CHECKSUM_BYTES
from segb.history.store import Change, StoreError, WriteRefusedError

CONNECTIONS = 8  # reads and writes are batched, so each uses one

# It touches one key, so it runs on a Cluster. Unlike GET, MGET reads a key of another type as absent.
SWAP = f"""
local current = redis.call('MGET', KEYS[1])[1] or ''
if string.sub(current, 1, {CHECKSUM_BYTES}) ~= ARGV[1] then return current end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return false
"""


class RedisStore:
    name = "Redis"

    def __init__(self, url: str, ttl_seconds: float, timeout_seconds: float) -> None:
        self._ttl_ms = round(ttl_seconds * 1000)
        self._client = Redis.from_pool(_pool(url, timeout_seconds))

    async def read(self, keys: Sequence[str]) -> list[bytes]:
        with _store_errors():
            return [cast(bytes, value or b"") for value in await self._client.mget(keys)]

    async def swap(self, changes: Sequence[Change]) -> list[bytes | WriteRefusedError | None]:
        pipeline = self._client.pipeline(transaction=False)
        for change in changes:
            # EVAL and not EVALSHA: a Redis that has restarted then needs no second round trip.
            pipeline.eval(SWAP, 1, change.key, change.expected_checksum, change.new, self._ttl_ms)
        with _store_errors():
            replies = await pipeline.execute(raise_on_error=False)
        return [
            WriteRefusedError(type(reply).__name__) if isinstance(reply, Exception) else reply
            for reply in replies
        ]

    async def delete(self, key: str) -> None:
        with _store_errors():
            await self._client.delete(key)

    async def close(self) -> None:
        await self._client.aclose()


def _pool(url: str, timeout_seconds: float) -> BlockingConnectionPool:
    try:
        parts = urlsplit(url)
        if parts.scheme != "unix" and "@" in parts.path + parts.query + parts.fragment:
            raise ValueError("part of the password would be taken for the host")
        pool: BlockingConnectionPool = BlockingConnectionPool.from_url(
            url,
            max_connections=CONNECTIONS,
            timeout=timeout_seconds,
            socket_timeout=timeout_seconds,
            socket_connect_timeout=timeout_seconds,
            # One retry replaces a dead connection. A repeated swap finds its own value, and writes nothing.
            retry=Retry(NoBackoff(), 1, (redis.exceptions.ConnectionError,)),
        )
        pool.connection_class(**pool.connection_kwargs)  # refuses an unknown option now; it does not connect
    except (TypeError, ValueError, redis.exceptions.RedisError):
        raise SegbError(
            "The Redis URL is not valid. Write redis://[user:password@]host[:port][/db], or rediss:// for "
            "TLS, and percent-encode the password."
        ) from None
    return pool


@contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except (redis.exceptions.RedisError, OSError) as error:
        raise StoreError(type(error).__name__) from None  # its message can quote a password
