"""Real `redis-server` and `segb serve` processes on loopback, which end with their `with` block."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import redis

HOST = "127.0.0.1"
START_SECONDS = 90
STOP_SECONDS = 15


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log: Path  # its stdout and stderr

    @property
    def port(self) -> int:
        return int(self.url.rpartition(":")[2])


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def responds(port: int, path: str) -> bool:
    try:
        with closing(HTTPConnection(HOST, port, timeout=1)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except OSError:
        return False


@contextmanager
def redis_process(
    *flags: str, port: int | None = None, config: Path | None = None, program: str = "redis-server"
) -> Iterator[Server]:
    """The flags come last, so they can override a setting, such as `--dir`."""
    port = port or free_port()

    def ready() -> bool:
        try:
            with redis.Redis.from_url(url, socket_timeout=1) as client:
                return bool(client.ping())
        except redis.RedisError as error:
            return isinstance(error, redis.AuthenticationError)

    url = f"redis://{HOST}:{port}"
    with TemporaryDirectory(prefix="redis-") as folder:
        settings = ["--bind", HOST, "--port", str(port), "--save", "", "--dir", folder, *flags]
        command = [program, *([str(config)] if config else []), *settings]
        with running(command, os.environ, url, Path(folder), ready) as server:
            yield server


@contextmanager
def segb_process(*flags: str, env: Mapping[str, str] | None = None) -> Iterator[Server]:
    """It has a state folder of its own, and no `SEGB_` variable but those in `env`."""
    port = free_port()
    ready = partial(responds, port, "/readyz")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SEGB_")}
    command = [sys.executable, "-m", "segb", "serve", "--host", HOST, "--port", str(port), *flags]
    with TemporaryDirectory(prefix="segb-") as folder:
        variables = {**inherited, "SEGB_STATE_DIR": folder, **(env or {})}
        with running(command, variables, f"http://{HOST}:{port}", Path(folder), ready) as server:
            yield server


@contextmanager
def running(
    command: Sequence[str], env: Mapping[str, str], url: str, folder: Path, ready: Callable[[], bool]
) -> Iterator[Server]:
    log = folder / "output.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=subprocess.STDOUT)
    try:
        give_up = time.monotonic() + START_SECONDS
        while not ready():
            if process.poll() is not None or time.monotonic() > give_up:
                raise RuntimeError(f"The server at {url} did not start:\n{log.read_text()}")
            time.sleep(0.02)
        yield Server(url, process, log)
    finally:
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
