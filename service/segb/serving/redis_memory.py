"""How full Redis is, so that an alert comes before it refuses writes."""

import asyncio
from contextlib import suppress
from typing import Any

from redis.asyncio import RedisCluster

from segb.serving.metrics import Metrics
from segb.settings import Settings
from segb.storage.redis_connection import ERRORS, Connection

EVERY_SECONDS = 30
TIMEOUT_SECONDS = 5


async def watch_redis_memory(settings: Settings, metrics: Metrics) -> None:
    """On a connection of its own, which no bid waits for."""
    if not settings.redis_url:
        return
    connection = Connection(settings.redis_url, settings.redis_password, TIMEOUT_SECONDS)
    try:
        while True:
            with suppress(*ERRORS):  # `store_up` tells of a Redis that is down
                used, limit = max(await _memory_by_node(connection), key=_share, default=(0, 0))
                metrics.redis_used.set(used)
                metrics.redis_limit.set(limit)
            await asyncio.sleep(EVERY_SECONDS)
    finally:
        await connection.close()


async def _memory_by_node(connection: Connection) -> list[tuple[int, int]]:
    client = await connection.client()
    reports: list[dict[str, Any]]
    if isinstance(client, RedisCluster):
        reports = [await client.info("memory", target_nodes=node) for node in client.get_primaries()]
    else:
        reports = [await client.info("memory")]
    return [(report.get("used_memory", 0), report.get("maxmemory", 0)) for report in reports]


def _share(memory: tuple[int, int]) -> tuple[float, int]:
    used, limit = memory
    return used / limit if limit else 0, used
