"""The service under test: its options, its processes and what they hold."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import psutil

from loadtest.bench.traffic import warm_up
from loadtest.processes import Server, redis_process, segb_process
from segb.runtime.bundle import STARTER

SERVE_OPTIONS = ("workers", "threads", "runtime", "device", "deadline_ms", "max_pending")


def add_model_option(parser: ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, default=STARTER, help="a bundle's folder")


def add_serve_options(parser: ArgumentParser) -> None:
    add_model_option(parser)
    for name in SERVE_OPTIONS:
        parser.add_argument(_flag(name), help="as for segb serve")


def start_service(options: Namespace, redis_url: str) -> AbstractContextManager[Server]:
    given = [f"{_flag(name)}={value}" for name in SERVE_OPTIONS if (value := getattr(options, name))]
    return segb_process(f"--redis-url={redis_url}", f"--model={options.model}", *given)


@contextmanager
def warm_service(options: Namespace) -> Iterator[tuple[Server, Server]]:
    """The service and its Redis."""
    with redis_process() as redis, start_service(options, redis.url) as service:
        warm_up(service.url)
        yield service, redis


def resident_megabytes(server: Server) -> float:
    """Summed over its processes."""
    return float(sum(each.memory_info().rss for each in _processes(server)) / 1e6)


def open_files(server: Server) -> int:
    """Summed over its processes."""
    return sum(each.num_fds() for each in _processes(server))


def _processes(server: Server) -> list[psutil.Process]:
    parent = psutil.Process(server.process.pid)
    return [parent, *parent.children(recursive=True)]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
