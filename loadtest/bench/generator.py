"""An open-loop load generator, cheap enough to share its cores with the server.

Requests are rendered beforehand and timed from when they were due. The loop's timers tick in
milliseconds, so each latency includes up to about 1 ms of the generator's own lateness. A generator with
a core to itself does not sleep just before a request is due, and so is on time.
"""

import asyncio
import gc
import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import uvloop

from loadtest.bench.replies import Replies, Reply
from segb.runtime.threads import usable_cores

TICK_SECONDS = 0.001
AWAKE_SECONDS = 2 * TICK_SECONDS if usable_cores() >= 8 else 0.0
GRACE_SECONDS = 1.0  # after the last request was due; what is unanswered by then is a miss
HEAD = (
    b"POST /bid HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
)
LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
SOURCE = re.compile(rb'"source": ?"(\w+)"')
RECORDED = re.compile(rb'"recorded": ?true')


class Send(NamedTuple):
    due: float  # seconds from the start
    campaign: int
    body: bytes


def drive(
    url: str, sends: Sequence[Send], connections: int, on_start: Callable[[], object] = lambda: None
) -> Replies:
    """Send each request, in order, when it is due."""
    gc.disable()  # a collection here would be charged to the server
    try:
        return uvloop.run(_Run(sends).play(url, connections, on_start))
    finally:
        gc.enable()


class _Run:
    """A campaign's request waits for its last answer, on the clock. One with no free connection is a miss."""

    def __init__(self, sends: Sequence[Send]) -> None:
        self._sends = sends
        self._replies = [Reply(send.due, float("inf"), "no response") for send in sends]
        self._idle: deque[_Connection] = deque()
        self._held: dict[int, deque[int]] = {}  # for each campaign that awaits an answer
        self._open = len(sends)
        self._finished = asyncio.Event()
        self._start = 0.0

    async def play(self, url: str, connections: int, on_start: Callable[[], object]) -> Replies:
        loop, address = asyncio.get_running_loop(), urlsplit(url)
        assert address.hostname and address.port
        opened = [
            await loop.create_connection(lambda: _Connection(self), address.hostname, address.port)
            for _ in range(connections)
        ]
        self._idle.extend(connection for _, connection in opened)
        await asyncio.sleep(0.05 + connections / 5000)  # for the server to accept them all
        on_start()
        self._start = time.perf_counter()
        for index, send in enumerate(self._sends):
            while (wait := self._start + send.due - time.perf_counter()) > 0:
                await asyncio.sleep(max(wait - AWAKE_SECONDS, TICK_SECONDS) if wait > AWAKE_SECONDS else 0)
            self._offer(index)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._finished.wait(), GRACE_SECONDS)
        replies = Replies(self._replies)
        for transport, _ in opened:
            transport.abort()
        return replies

    def answered(self, connection: "_Connection", index: int, outcome: str) -> None:
        due, campaign, _ = self._sends[index]
        self._end(index, (time.perf_counter() - self._start - due) * 1000, outcome)
        if held := self._held[campaign]:
            following = held.popleft()
            connection.send(following, self._sends[following].body)
        else:
            del self._held[campaign]
            self._idle.append(connection)

    def _offer(self, index: int) -> None:
        _, campaign, body = self._sends[index]
        if campaign in self._held:
            self._held[campaign].append(index)
        elif self._idle:
            self._held[campaign] = deque()
            self._idle.popleft().send(index, body)
        else:
            self._end(index, float("inf"), "no free connection")

    def _end(self, index: int, latency_ms: float, outcome: str) -> None:
        self._replies[index] = Reply(self._sends[index].due, latency_ms, outcome)
        self._open -= 1
        if not self._open:
            self._finished.set()


class _Connection(asyncio.Protocol):
    def __init__(self, run: _Run) -> None:
        self._run = run
        self._received = b""
        self._index = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def send(self, index: int, body: bytes) -> None:
        self._index = index
        if not self._transport.is_closing():  # otherwise the request stays unanswered
            self._transport.write(HEAD % len(body) + body)

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, _, body = self._received.partition(b"\r\n\r\n")
        if body and (length := LENGTH.search(head)) and len(body) >= int(length[1]):
            self._received = b""
            self._run.answered(self, self._index, _outcome(head[9:12], body))


def _outcome(status: bytes, body: bytes) -> str:
    if status != b"200" or not (source := SOURCE.search(body)):
        return f"status {status.decode()}"
    return source[1].decode() if source[1] == b"fallback" or RECORDED.search(body) else "not recorded"
