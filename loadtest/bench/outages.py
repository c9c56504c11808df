"""A Redis with the deployed configuration, and four ways for it to fail."""

import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from redis import Redis

from loadtest.processes import Server, free_port, redis_process

CONFIG = Path(__file__).parents[2] / "deploy/redis/redis.conf"
FAULTS = ("killed", "frozen", "full", "emptied")


class FailingRedis:
    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._port = stack, free_port()
        self._folder = stack.enter_context(TemporaryDirectory(prefix="redis-"))
        self._server = self._start()
        self.url = self._server.url

    def outage(self, fault: str) -> AbstractContextManager[None]:
        """Redis is back, and answers, when the block has ended."""
        outages = dict(zip(FAULTS, (self._killed, self._frozen, self._full, self._emptied), strict=True))
        return outages[fault]()

    def _start(self) -> Server:
        return self._stack.enter_context(redis_process("--dir", self._folder, port=self._port, config=CONFIG))

    @contextmanager
    def _killed(self) -> Iterator[None]:
        self._server.process.kill()
        yield
        self._server = self._start()

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        self._server.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._server.process.send_signal(signal.SIGCONT)

    @contextmanager
    def _full(self) -> Iterator[None]:
        with Redis.from_url(self.url) as admin:
            admin.config_set("maxmemory", 1)
            yield
            admin.config_set("maxmemory", 0)

    @contextmanager
    def _emptied(self) -> Iterator[None]:
        """At both ends, so that nothing from before or during the outage is left."""
        with Redis.from_url(self.url) as admin:
            admin.flushall()
            yield
            admin.flushall()
