"""From a URL to a client of one Redis, or of the Cluster that it belongs to."""

import asyncio
import logging
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import redis.exceptions
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.maint_notifications import MaintNotificationsConfig

from segb.errors import SegbError

CONNECTIONS = 32  # to each node, at most. Each batch under way uses one
TOPOLOGY_SECONDS = 0.5  # between looks at a Cluster that has lost a node
# RedisClusterException stands apart from RedisError.
ERRORS = (redis.exceptions.RedisError, redis.exceptions.RedisClusterException, OSError)
# What a primary says once a failover has made it a replica.
DEMOTED = (redis.exceptions.ReadOnlyError, redis.exceptions.MasterDownError)

logger = logging.getLogger(__name__)


class Connection:
    """Redis may be down at the start, so the first command is what finds out which kind it is."""

    def __init__(self, url: str, password: str | None, timeout_seconds: float, ready: int = 0) -> None:
        """`ready` connections to a single Redis are opened at once."""
        self._ready = ready
        self._options: dict[str, Any] = {
            "password": password,  # one in the URL wins
            "max_connections": CONNECTIONS,
            "socket_timeout": timeout_seconds,
            "socket_connect_timeout": timeout_seconds,
            # One retry replaces a dead connection. A repeated swap finds its own value, and writes nothing.
            "retry": Retry(NoBackoff(), 1, (redis.exceptions.ConnectionError,)),
            "maint_notifications_config": MaintNotificationsConfig(enabled=False),  # they stretch timeouts
        }
        try:
            self._urls = _one_for_each_host(url)
            self._seeds = [Redis.from_pool(self._pool(each, timeout_seconds)) for each in self._urls]
        except (TypeError, ValueError, redis.exceptions.RedisError):
            raise SegbError(
                "The Redis URL is not valid. Write redis://[user:password@]host[:port][/db], or rediss:// "
                "for TLS, and percent-encode the password."
            ) from None
        self.address = ",".join(sorted(map(_address, self._seeds)))
        self.found: Redis | RedisCluster | None = None
        self._finding = asyncio.Lock()

    async def client(self) -> Redis | RedisCluster:
        if self.found is None:
            async with self._finding:
                self.found = self.found or await self._find()
        return self.found

    async def reconnect(self) -> None:
        """After a failover the name leads to the new primary, while open connections stay with the old one.
        A Cluster's client is redirected, and needs none of this."""
        if isinstance(self.found, Redis):
            pool = self.found.connection_pool
            await pool.update_active_connections_for_reconnect()  # type: ignore[no-untyped-call]
            with suppress(*ERRORS):
                await pool.disconnect(inuse_connections=False)

    async def close(self) -> None:
        for client in [*self._seeds, self.found]:
            if client is not None:
                await client.aclose()

    async def _find(self) -> Redis | RedisCluster:
        if len(self._seeds) == 1 and not await _in_a_cluster(self._seeds[0]):
            await asyncio.gather(*(self._seeds[0].ping() for _ in range(self._ready)))
            return self._seeds[0]
        addresses = map(urlsplit, self._urls)
        nodes = [ClusterNode(address.hostname or "", address.port or 6379) for address in addresses]
        cluster = RedisCluster.from_url(
            self._urls[0],
            startup_nodes=nodes,
            dynamic_startup_nodes=False,  # the URL's names still work when every address has changed
            require_full_coverage=False,
            topology_refresh_min_interval=TOPOLOGY_SECONDS,
            **self._options,
        )
        await cluster.initialize()
        logger.info("Redis is a Cluster of %d primaries", len(cluster.get_primaries()))
        return cluster

    def _pool(self, url: str, timeout_seconds: float) -> BlockingConnectionPool:
        pool: BlockingConnectionPool
        pool = BlockingConnectionPool.from_url(url, timeout=timeout_seconds, **self._options)
        pool.connection_class(**pool.connection_kwargs)  # refuses an unknown option now; it does not connect
        return pool


def _one_for_each_host(url: str) -> list[str]:
    """`redis://a:1,b:2` names two nodes of a Cluster."""
    parts = urlsplit(url)
    if parts.scheme == "unix":
        return [url]
    if "@" in parts.path + parts.query + parts.fragment:
        raise ValueError("part of the password would be taken for the host")
    user, at, hosts = parts.netloc.rpartition("@")
    return [parts._replace(netloc=user + at + host).geturl() for host in hosts.split(",")] if hosts else [url]


def _address(node: Redis) -> str:
    given = node.connection_pool.connection_kwargs
    place = given.get("path") or f"{given.get('host', 'localhost')}:{given.get('port', 6379)}"
    return f"{place}/{given.get('db', 0)}"


async def _in_a_cluster(node: Redis) -> bool:
    """Every user may send HELLO, whatever its ACL."""
    protocol = node.connection_pool.connection_kwargs.get("protocol") or 3
    try:
        reply = await node.execute_command("HELLO", protocol)  # type: ignore[no-untyped-call]
    except redis.exceptions.ResponseError:  # a proxy that lacks it
        return False
    fields = reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
    return bool(fields.get(b"mode") == b"cluster")
