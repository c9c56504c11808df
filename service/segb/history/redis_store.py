"""Histories in Redis, alone or as a Cluster, shared by any number of replicas."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from redis.asyncio import RedisCluster
from redis.exceptions import ResponseError, SlotNotCoveredError

from segb.history.codec import CHECKSUM_BYTES
from segb.history.redis_connection import ERRORS, Connection
from segb.history.store import HISTORY_PREFIX, PAGE, Change, StoreError, WriteRefusedError

# It touches one key, so it runs on a Cluster. Unlike GET, MGET reads a key of another type as absent.
# A full Redis lets a script finish once it has written, so the DEL lets an operator change the rollout then.
SWAP = f"""
local current = redis.call('MGET', KEYS[1])[1] or ''
if string.sub(current, 1, {CHECKSUM_BYTES}) ~= ARGV[1] then return current end
if #ARGV == 2 then redis.call('DEL', KEYS[1]) end
redis.call('SET', KEYS[1], unpack(ARGV, 2))
return false
"""


class RedisStore:
    name = "Redis"

    def __init__(
        self, url: str, ttl_seconds: float, timeout_seconds: float, password: str | None = None
    ) -> None:
        self._expiry = ("PX", round(ttl_seconds * 1000))
        self._connection = Connection(url, password, timeout_seconds)

    def shard(self, key: str) -> str:
        if isinstance(cluster := self._connection.found, RedisCluster):
            with suppress(SlotNotCoveredError):
                node = cluster.get_node_from_key(key)
                return node.name if node else ""
        return ""

    async def read(self, keys: Sequence[str]) -> list[bytes]:
        with _store_errors():
            client = await self._connection.client()
            if isinstance(client, RedisCluster):  # where one MGET cannot span slots
                pipeline = client.pipeline()
                for key in keys:
                    pipeline.execute_command("MGET", key)
                values: Any = [value for (value,) in await pipeline.execute()]
            else:
                values = await client.mget(keys)
        return [value or b"" for value in values]

    async def swap(self, changes: Sequence[Change]) -> list[bytes | WriteRefusedError | None]:
        with _store_errors():
            pipeline = (await self._connection.client()).pipeline(transaction=False)
            for change in changes:
                arguments = (change.expected_checksum, change.new, *(self._expiry if change.expires else ()))
                # EVAL and not EVALSHA: a Redis that has restarted then needs no second round trip.
                pipeline.execute_command("EVAL", SWAP, 1, change.key, *arguments)
            return [_swapped(reply) for reply in await pipeline.execute(raise_on_error=False)]

    async def delete(self, key: str) -> None:
        with _store_errors():
            await (await self._connection.client()).delete(key)

    async def history_keys(self) -> AsyncIterator[list[str]]:
        page = []
        with _store_errors():
            async for key in (await self._connection.client()).scan_iter(f"{HISTORY_PREFIX}*", PAGE):
                page.append(key.decode(errors="replace"))
                if len(page) == PAGE:
                    yield page
                    page = []
        if page:
            yield page

    async def close(self) -> None:
        await self._connection.close()


def _swapped(reply: bytes | Exception | None) -> bytes | WriteRefusedError | None:
    if isinstance(reply, ResponseError):
        return WriteRefusedError(type(reply).__name__)
    if isinstance(reply, Exception):  # a Cluster's lost connection, after which the write may have landed
        raise reply
    return reply


@contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except ERRORS as error:
        raise StoreError(type(error).__name__) from None  # its message can quote a password
