"""Limits on connections, which uvicorn lacks: their number, the size of their headers, and their slowness."""

import asyncio
import math
import sys
from contextlib import suppress
from functools import cache
from typing import ClassVar, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 32 * 2**10
MAX_PIPELINED = 1000  # requests sent ahead of their turn
# A client that keeps the server waiting must move this many bytes of a body or an answer in each interval.
LEAST_BYTES, INTERVAL_SECONDS = 10_000, 10.0
OPEN_FILES = 65_536
RESERVED_FILES = 256  # for the store, the record, the metrics and bundles

TOO_LARGE = f'{{"detail":"The headers may have at most {MAX_HEADER_BYTES:,} bytes."}}'.encode()
TOO_LARGE_RESPONSE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\n"
    b"content-length: %d\r\nconnection: close\r\n\r\n%s" % (len(TOO_LARGE), TOO_LARGE)
)


class LimitedConnection(HttpToolsProtocol):
    """A request costs only some counting. The one timer is the connection's."""

    _silent: ClassVar[dict["LimitedConnection", None]] = {}  # yet to send a request, the oldest first

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._header_bytes = self._body_bytes = self._unsent_bytes = 0
        self._awaited = self._waiting_for()
        self._timer = self.loop.call_later(INTERVAL_SECONDS, self._check_progress)
        self._silent[self] = None
        if len(self.connections) > max_connections():
            next(iter(self._silent))._drop()  # the newcomer itself, if all the others are in use

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._silent.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """The parser keeps unfinished headers whole, so it is fed no more than their limit at a time."""
        while data and not self.transport.is_closing():
            room = MAX_HEADER_BYTES - self._header_bytes
            piece, data = data[:room], data[room:]
            self._header_bytes += len(piece)
            super().data_received(piece)
            if len(self.pipeline) > MAX_PIPELINED:
                self._drop()
            elif self._header_bytes == MAX_HEADER_BYTES and not self.transport.is_closing():
                self.transport.write(TOO_LARGE_RESPONSE)
                self.transport.close()

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        self._silent.pop(self, None)
        super().on_headers_complete()
        if self.url == b"/bid" and self.scope["method"] == "POST" and not self.expect_100_continue:
            self.cycle.transport = cast(asyncio.Transport, _OneWrite(self.transport))

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if not self.cycle.response_complete:  # the rest of a refused body earns no time
            self._body_bytes += len(body)
        super().on_body(body)

    def _waiting_for(self) -> tuple[str, object] | None:
        """What the client has yet to do, and at which request."""
        if self.transport.get_write_buffer_size():
            return "read", self.cycle
        if self.timeout_keep_alive_task:  # idle, which uvicorn times
            return None
        if self.cycle is None or self.cycle.response_complete:
            return "send headers", self.cycle
        return ("send a body", self.cycle) if self.cycle.more_body and not self.flow.read_paused else None

    def _check_progress(self) -> None:
        awaited, unsent = self._waiting_for(), self.transport.get_write_buffer_size()
        moved = self._body_bytes + abs(unsent - self._unsent_bytes)
        if awaited and awaited == self._awaited and moved < LEAST_BYTES:
            self._drop()
        else:
            self._awaited, self._body_bytes, self._unsent_bytes = awaited, 0, unsent
            self._timer = self.loop.call_later(INTERVAL_SECONDS, self._check_progress)

    def _drop(self) -> None:
        self._silent.pop(self, None)
        self.connections.discard(self)
        self.transport.abort()  # `close` would wait for the client to read


class _OneWrite:
    """Holds a response's head until its body comes. Sent apart, as by uvicorn, they wake the client twice."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._write, self.close, self._head = transport.write, transport.close, b""

    def write(self, data: bytes) -> None:
        if self._head:
            self._write(self._head + data)
            self.write = self._write  # type: ignore[method-assign]
        self._head = data


def raise_open_file_limit() -> None:
    """Many systems start a process at 1,024, and let it ask for more. Workers inherit the limit."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
        if 0 <= soft < wanted:
            with suppress(OSError, ValueError):  # macOS can allow less than its hard limit says
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@cache
def max_connections() -> float:
    if sys.platform == "win32":
        return math.inf
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = soft if 0 <= soft < OPEN_FILES else OPEN_FILES
    return max(files - RESERVED_FILES, files // 2)
