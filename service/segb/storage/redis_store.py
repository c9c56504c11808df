"""Histories in Redis, alone or as a Cluster, shared by any number of replicas."""

import math
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.exceptions import ResponseError, SlotNotCoveredError

from segb.storage.codec import CHECKSUM_BYTES
from segb.storage.redis_connection import DEMOTED, ERRORS, Connection
from segb.storage.store import PAGE, Change, StoreError, WriteRefusedError

READY_CONNECTIONS = 20  # to a distant Redis, a handshake would cost a request its deadline

# Compare-and-set for many keys. Its arguments: whether urgent, whether each key is followed by that of its
# older entries, the milliseconds to live or 0, and for each key a checksum, a value and any older entries.
# A full Redis lets a script finish once it has written, so the DEL lets an urgent change through.
SWAP = f"""
local urgent, paired, life = ARGV[1] == '1', tonumber(ARGV[2]), ARGV[3]
local theirs, at = {{}}, 4
for index = 1, #KEYS, 1 + paired do
  local key = KEYS[index]
  local checksum = redis.pcall('GETRANGE', key, 0, {CHECKSUM_BYTES - 1})
  if type(checksum) ~= 'string' then checksum = '' end
  if checksum ~= ARGV[at] then
    theirs[#theirs + 1] = redis.call('MGET', key)[1] or ''
  else
    theirs[#theirs + 1] = 0
    if urgent then redis.call('DEL', key) end
    if life == '0' then redis.call('SET', key, ARGV[at + 1])
    else redis.call('SET', key, ARGV[at + 1], 'PX', life) end
    if paired == 1 then
      redis.pcall('APPEND', KEYS[index + 1], ARGV[at + 2])
      redis.call('PEXPIRE', KEYS[index + 1], life)
    end
  end
  at = at + 2 + paired
end
return theirs
"""


class RedisStore:
    name = "Redis"

    def __init__(
        self, url: str, ttl_seconds: float, timeout_seconds: float, password: str | None = None
    ) -> None:
        self._ttl_seconds = ttl_seconds
        self._connection = Connection(url, password, timeout_seconds, READY_CONNECTIONS)
        self.address = self._connection.address

    @property
    def is_sharded(self) -> bool:
        return isinstance(self._connection.found, RedisCluster)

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

    async def read_older(self, key: str) -> bytes:
        return (await self.read([_older_key(key)]))[0]

    async def swap(self, changes: Sequence[Change]) -> list[bytes | WriteRefusedError | None]:
        async with self._client() as client:
            # One script for all changes that are alike. On a Cluster, a script may touch only one slot.
            apart, groups = isinstance(client, RedisCluster), defaultdict(list)
            for row, (_, _, _, older, seconds, urgent) in enumerate(changes):
                groups[older is None, seconds, urgent, apart and row].append(row)
            pipeline = client.pipeline(transaction=False)
            for rows in groups.values():
                pipeline.execute_command(*self._script([changes[row] for row in rows]))
            replies = await pipeline.execute(raise_on_error=False)
            if any(isinstance(reply, DEMOTED) for reply in replies):
                await self._connection.reconnect()
            results: dict[int, bytes | WriteRefusedError | None] = {}
            for rows, reply in zip(groups.values(), replies, strict=True):
                results.update(zip(rows, _swapped(reply, len(rows)), strict=True))
        return [results[row] for row in range(len(changes))]

    def _script(self, changes: Sequence[Change]) -> list[Any]:
        """EVAL and not EVALSHA: a Redis that has restarted then needs no second round trip."""
        first, keys, values = changes[0], list[str](), list[bytes]()
        for key, old, new, older, _, _ in changes:
            keys += (key,) if older is None else (key, _older_key(key))
            values += (old[:CHECKSUM_BYTES], new) if older is None else (old[:CHECKSUM_BYTES], new, older)
        seconds = self._ttl_seconds if first.seconds is None else first.seconds
        life = round(seconds * 1000) if seconds < math.inf else 0
        return [
            "EVAL",
            SWAP,
            len(keys),
            *keys,
            int(first.urgent),
            int(first.older is not None),
            life,
            *values,
        ]

    async def put(self, key: str, value: bytes, seconds: float) -> None:
        async with self._client() as client:
            await client.set(key, value, px=round(seconds * 1000))

    async def delete(self, key: str) -> None:
        async with self._client() as client:
            await client.delete(key, _older_key(key))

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


def _older_key(key: str) -> str:
    """The braces put it in the same slot of a Cluster."""
    return f"segb:older:{{{key}}}"


def _swapped(reply: list[bytes | int] | Exception, count: int) -> Sequence[bytes | WriteRefusedError | None]:
    if isinstance(reply, ResponseError):
        return [WriteRefusedError(type(reply).__name__)] * count
    if isinstance(reply, Exception):  # a Cluster's lost connection, after which the write may have landed
        raise reply
    return [theirs if isinstance(theirs, bytes) else None for theirs in reply]
