"""The service under test: its options, its processes and their memory."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import psutil

from loadtest.bench.traffic import warm_up
from loadtest.processes import Server, redis_process, segb_process
from segb.runtime.bundle import STARTER

SERVE_OPTIONS = ("workers", "threads", "device", "deadline_ms", "max_pending")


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
    parent = psutil.Process(server.process.pid)
    return float(sum(each.memory_info().rss for each in [parent, *parent.children(recursive=True)]) / 1e6)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
