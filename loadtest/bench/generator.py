"""An open-loop load generator, cheap enough to share its cores with the server.

Requests are rendered beforehand and timed from when they were due. The loop's timers tick in
milliseconds, so each latency includes up to about 1 ms of the generator's own lateness. A generator with
a core to itself does not sleep just before a request is due, and so is on time.
"""

import asyncio
import gc
import json
import math
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from http.client import HTTPConnection
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import uvloop

from loadtest.bench.replies import GeneratorLoad, Replies, Reply, percentile
from segb.runtime.threads import usable_cores

TICK_SECONDS = 0.001
AWAKE_SECONDS = 2 * TICK_SECONDS if usable_cores() >= 8 else 0.0
GRACE_SECONDS = 1.0  # after the last request was due; what is unanswered by then is a miss
BURST = 64  # requests sent in a row by a generator that is behind, before it reads answers
PATIENCE_SECONDS = 60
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


def post_batch(url: str, batch: bytes) -> tuple[float, Counter[str]]:
    """The seconds that it took, and how many answers had each outcome."""
    began = time.perf_counter()
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("POST", "/bid/batch", batch, {"Content-Type": "application/json"})
        response = connection.getresponse()
        answer = response.read()
    seconds = time.perf_counter() - began
    if response.status != 200:
        return seconds, Counter([f"status {response.status}"])
    items = json.loads(answer)["responses"]
    return seconds, Counter(item["source"] if item.get("recorded") else "not recorded" for item in items)


class _Run:
    """A campaign's request waits for its last answer, on the clock. One with no free connection is a miss."""

    def __init__(self, sends: Sequence[Send]) -> None:
        self._sends = sends
        self._ended = [math.inf] * len(sends)  # on the clock
        self._outcomes = ["no response"] * len(sends)
        self._idle: deque[_Connection] = deque()
        self._held: dict[int, list[int]] = {}  # for each campaign that awaits an answer
        self._open = len(sends)
        self._finished = asyncio.Event()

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
        start, cpu_start, late = time.perf_counter(), time.thread_time(), []
        for index, send in enumerate(self._sends):
            if not index % BURST:
                await asyncio.sleep(0)
            while (wait := start + send.due - time.perf_counter()) > 0:
                await asyncio.sleep(max(wait - AWAKE_SECONDS, TICK_SECONDS) if wait > AWAKE_SECONDS else 0)
            late.append(-wait * 1000)
            self._offer(index)
        cpu, seconds = time.thread_time() - cpu_start, time.perf_counter() - start
        with suppress(TimeoutError):
            await asyncio.wait_for(self._finished.wait(), GRACE_SECONDS)
        replies = Replies(
            Reply(send.due, (ended - start - send.due) * 1000, outcome)
            for send, ended, outcome in zip(self._sends, self._ended, self._outcomes, strict=True)
        )
        replies.generator = GeneratorLoad(
            cpu / seconds, 1e6 * cpu / max(len(late), 1), percentile(late, 99), percentile(late, 100)
        )
        for transport, _ in opened:
            transport.abort()
        return replies

    def answered(self, connection: "_Connection", index: int, outcome: str) -> None:
        campaign = self._sends[index].campaign
        self._end(index, time.perf_counter(), outcome)
        if held := self._held[campaign]:
            following = held.pop(0)
            connection.send(following, self._sends[following].body)
        else:
            del self._held[campaign]
            self._idle.append(connection)

    def _offer(self, index: int) -> None:
        _, campaign, body = self._sends[index]
        if campaign in self._held:
            self._held[campaign].append(index)
        elif self._idle:
            self._held[campaign] = []
            self._idle.popleft().send(index, body)
        else:
            self._end(index, math.inf, "no free connection")

    def _end(self, index: int, now: float, outcome: str) -> None:
        self._ended[index], self._outcomes[index] = now, outcome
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
            self._run.answered(self, self._index, outcome_of(head[9:12], body))


def outcome_of(status: bytes, body: bytes) -> str:
    if status == b"200" and b'"source":"model"' in body and b'"recorded":true' in body:
        return "model"  # the usual answer, found at least cost
    if status != b"200" or not (source := SOURCE.search(body)):
        return f"status {status.decode()}"
    return source[1].decode() if source[1] == b"fallback" or RECORDED.search(body) else "not recorded"
