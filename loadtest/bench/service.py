"""The service under test: its options, its processes and what they hold."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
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


def add_release_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--release", type=_checkout, metavar="DIR", help="a checkout of an earlier segb, to compare with"
    )


def release_process(checkout: Path, *flags: str) -> AbstractContextManager[Server]:
    """It serves its own starter. Give it a store of its own, since it may not read today's histories."""
    folders = [str(checkout / "service"), str(checkout / "training")]
    return segb_process(*flags, env={"PYTHONPATH": os.pathsep.join(folders)})


def ratio_misses(ours: float, theirs: float, name: str, bar: float) -> list[str]:
    """Prints the ratio of two rates."""
    if not theirs:
        return [f"{name} has no rate to compare with"]
    print(f"segb {ours:.0f} / {name} {theirs:.0f} = {ours / theirs:.2f}x")
    return [f"under {bar:g}x {name}"] if ours < bar * theirs else []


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


def _checkout(text: str) -> Path:
    """Python would run today's segb in place of a missing one, and say nothing."""
    if not Path(text, "service", "segb").is_dir():
        raise ArgumentTypeError(f"{text} has no service/segb")
    return Path(text).resolve()


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
