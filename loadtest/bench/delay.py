"""A proxy on loopback that puts Redis at a distance. It runs in a process of its own."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from redis import Redis, RedisError

from loadtest.processes import HOST, Server, free_port, running

CHUNK_BYTES = 2**20


@contextmanager
def delayed(redis: Server, round_trip_ms: float) -> Iterator[Server]:
    port = free_port()
    url = f"redis://{HOST}:{port}"

    def ready() -> bool:
        with suppress(RedisError), Redis.from_url(url, socket_timeout=5) as client:
            return bool(client.ping())
        return False

    command = [sys.executable, "-m", __name__, str(port), str(redis.port), str(round_trip_ms)]
    with (
        TemporaryDirectory(prefix="delay-") as folder,
        running(command, os.environ, url, Path(folder), ready) as proxy,
    ):
        yield proxy


async def _serve(port: int, redis_port: int, seconds: float) -> None:
    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from_redis, to_redis = await asyncio.open_connection(HOST, redis_port)
        await asyncio.gather(_forward(reader, to_redis, seconds), _forward(from_redis, writer, seconds))

    await (await asyncio.start_server(connect, HOST, port)).serve_forever()


async def _forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, seconds: float) -> None:
    """Chunks travel side by side, as on a long wire, so the delay does not limit the bandwidth."""
    with closing(writer), suppress(ConnectionError):
        while chunk := await reader.read(CHUNK_BYTES):
            asyncio.get_running_loop().call_later(seconds, writer.write, chunk)
        await asyncio.sleep(seconds)


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]) / 2000))
