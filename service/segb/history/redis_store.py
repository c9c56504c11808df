"""Histories in Redis, alone or as a Cluster, shared by any number of replicas."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.exceptions import ResponseError, SlotNotCoveredError

from segb.history.codec import CHECKSUM_BYTES
from segb.history.redis_connection import DEMOTED, ERRORS, Connection
from segb.history.store import PAGE, Change, StoreError, WriteRefusedError

# It touches one key, so it runs on a Cluster. Unlike GET, MGET reads a key of another type as absent.
# A full Redis lets a script finish once it has written, so the DEL lets an urgent change through.
SWAP = f"""
local current = redis.call('MGET', KEYS[1])[1] or ''
if string.sub(current, 1, {CHECKSUM_BYTES}) ~= ARGV[1] then return current end
if ARGV[2] == '1' then redis.call('DEL', KEYS[1]) end
redis.call('SET', KEYS[1], unpack(ARGV, 3))
return false
"""


class RedisStore:
    name = "Redis"

    def __init__(
        self, url: str, ttl_seconds: float, timeout_seconds: float, password: str | None = None
    ) -> None:
        self._ttl_seconds = ttl_seconds
        self._connection = Connection(url, password, timeout_seconds)
        self.address = self._connection.address

    def shard(self, key: str) -> str:
        if isinstance(cluster := self._connection.found, RedisCluster):
            with suppress(SlotNotCoveredError):
                node = cluster.get_node_from_key(key)
                return node.name if node else ""
        return ""

    async def read(self, keys: Sequence[str]) -> list[bytes]:
        async with self._client() as client:
            if isinstance(client, RedisCluster):  # where one MGET cannot span slots
                pipeline = client.pipeline()
                for key in keys:
                    pipeline.execute_command("MGET", key)
                values: Any = [value for (value,) in await pipeline.execute()]
            else:
                values = await client.mget(keys)
        return [value or b"" for value in values]

    async def swap(self, changes: Sequence[Change]) -> list[bytes | WriteRefusedError | None]:
        async with self._client() as client:
            pipeline = client.pipeline(transaction=False)
            for change in changes:
                seconds = self._ttl_seconds if change.seconds is None else change.seconds
                expiry = ("PX", round(seconds * 1000)) if seconds < math.inf else ()
                arguments: Any = (change.expected_checksum, int(change.urgent), change.new, *expiry)
                # EVAL and not EVALSHA: a Redis that has restarted then needs no second round trip.
                pipeline.execute_command("EVAL", SWAP, 1, change.key, *arguments)
            replies = await pipeline.execute(raise_on_error=False)
            if any(isinstance(reply, DEMOTED) for reply in replies):
                await self._connection.reconnect()
            return [_swapped(reply) for reply in replies]

    async def put(self, key: str, value: bytes, seconds: float) -> None:
        async with self._client() as client:
            await client.set(key, value, px=round(seconds * 1000))

    async def delete(self, key: str) -> None:
        async with self._client() as client:
            await client.delete(key)

    async def keys(self, prefix: str) -> AsyncIterator[list[str]]:
        page = []
        async with self._client() as client:
            async for key in client.scan_iter(f"{prefix}*", PAGE):
                page.append(key.decode(errors="replace"))
                if len(page) == PAGE:
                    yield page
                    page = []
        if page:
            yield page

    async def close(self) -> None:
        await self._connection.close()

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Redis | RedisCluster]:
        try:
            yield await self._connection.client()
        except ERRORS as error:
            if isinstance(error, DEMOTED):
                await self._connection.reconnect()
            raise StoreError(type(error).__name__) from None  # its message can quote a password


def _swapped(reply: bytes | Exception | None) -> bytes | WriteRefusedError | None:
    if isinstance(reply, ResponseError):
        return WriteRefusedError(type(reply).__name__)
    if isinstance(reply, Exception):  # a Cluster's lost connection, after which the write may have landed
        raise reply
    return reply
