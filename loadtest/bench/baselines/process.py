"""A baseline server on loopback, which ends with its `with` block."""

import os
import sys
import uuid
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil

from loadtest.bench.traffic import body
from loadtest.processes import HOST, Server, free_port, running

KEEP_ALIVE_SECONDS = 75


def batching_parser() -> ArgumentParser:
    parser = baseline_parser()
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--batch-wait-ms", type=int, default=5)
    return parser


def baseline_parser() -> ArgumentParser:
    parser = ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--redis-url", required=True)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--workers", type=int, default=1)
    return parser


@contextmanager
def baseline_process(name: str, *flags: str) -> Iterator[Server]:
    port = free_port()
    command = [sys.executable, "-m", f"{__package__}.{name}_server", f"--port={port}", *flags]
    url = f"http://{HOST}:{port}"
    ready = partial(_bids, url)
    with (
        TemporaryDirectory(prefix="baseline-") as folder,
        running(command, {**os.environ, "TMPDIR": folder}, url, Path(folder), ready) as server,
    ):
        parent = psutil.Process(server.process.pid)
        try:
            _await_quiet(parent)
            yield server
        finally:
            for process in [parent, *parent.children(recursive=True)]:  # LitServe's outlive their parent
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def _bids(url: str) -> bool:
    """A health check may pass before any worker has its model."""
    request, headers = body(0, 0, uuid.uuid4().hex), {"Content-Type": "application/json"}
    try:
        return '"model"' in httpx.post(f"{url}/bid", content=request, headers=headers, trust_env=False).text
    except httpx.TransportError:
        return False


def _await_quiet(parent: psutil.Process) -> None:
    """The first worker answers while another may still be loading."""
    for child in parent.children(recursive=True):
        for _ in range(25):
            if child.cpu_percent(interval=0.1) < 30:
                break
