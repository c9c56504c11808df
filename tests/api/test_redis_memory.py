"""The gauges behind the alert that Redis is filling."""

import asyncio
from contextlib import suppress

import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from loadtest.processes import free_port
from segb.serving.metrics import Metrics
from segb.serving.redis_memory import watch_redis_memory
from segb.settings import Settings
from tests.servers import redis_server


async def first_reading(url):
    metrics = Metrics()
    chore = asyncio.create_task(watch_redis_memory(Settings(redis_url=url), metrics))
    gauges = {}
    async with asyncio.timeout(20):
        while not gauges.get("segb_redis_used_bytes"):
            await asyncio.sleep(0.02)
            families = text_string_to_metric_families(metrics.render().decode())
            gauges = {sample.name: sample.value for family in families for sample in family.samples}
    chore.cancel()
    with suppress(asyncio.CancelledError):
        await chore
    return gauges["segb_redis_used_bytes"], gauges["segb_redis_limit_bytes"]


@pytest.mark.parametrize("cluster", ["no", "yes"])
def test_the_gauges_show_how_full_redis_is(cluster):
    flags = ["--maxmemory", 10**8, "--cluster-enabled", cluster, "--cluster-port", free_port()]
    with redis_server(*flags) as url, redis.Redis.from_url(url) as client:
        if cluster == "yes":
            client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        used, limit = asyncio.run(first_reading(url))
        assert used == pytest.approx(client.info("memory")["used_memory"], rel=0.5)
    assert limit == 10**8
