"""What a user waits for: each command's start, `segb evaluate`, the Python client and `rollout compare`.

CPU is that of the command or the client alone, without the server's.
"""

import resource
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from loadtest.market import CampaignDay
from loadtest.processes import redis_process, segb_process
from segb.client import BidRequest, Client
from segb.schemas import MAX_BATCH_REQUESTS

HELPED = ("", "serve", "rollout", "prepare", "train", "evaluate")
SINGLE_BIDS = 1000


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--days", type=int, nargs="*", default=[7, 70], help="of each dataset to evaluate")
    parser.add_argument("--batches", type=int, default=10, help="of 10,000 bids, each an outcome to compare")


def run(options: Namespace) -> None:
    print(f"{'':42}{'Seconds':>9}{'CPU':>9}")
    for command in HELPED:
        with _timed(f"{command} --help".strip()):
            _segb(*command.split(), "--help")
    for days in options.days:
        with TemporaryDirectory() as folder:
            _segb("simulate", "--market=sparse", f"--periods={days}", f"--out={Path(folder, 'days')}")
            with _timed(f"evaluate, {days} days"):
                _segb("evaluate", str(Path(folder, "days")))
    with redis_process() as redis, segb_process(f"--redis-url={redis.url}") as service:
        _against_a_server(service.url, options.batches)


def _against_a_server(url: str, batches: int) -> None:
    with _timed("rollout status"):
        _segb("rollout", "status", f"--url={url}")
    with Client(url) as client:
        requests = _first_steps("alone", SINGLE_BIDS)
        with _timed(f"Client.bid, {SINGLE_BIDS:,} times"):
            for request in requests:
                client.bid(request)
        _segb("rollout", "split", "controller", "--share=0.5", f"--url={url}")
        requests = _first_steps("day-0", MAX_BATCH_REQUESTS)
        with _timed(f"Client.bid_many of {MAX_BATCH_REQUESTS:,}"):
            client.bid_many(requests)
        for day in range(1, batches):
            client.bid_many([request.model_copy(update={"period_id": f"day-{day}"}) for request in requests])
    with _timed(f"rollout compare, {batches * MAX_BATCH_REQUESTS:,} outcomes"):
        _segb("rollout", "compare", f"--url={url}")


def _first_steps(period: str, campaigns: int) -> list[BidRequest]:
    days = (CampaignDay(f"campaign-{number}", period, seed=number) for number in range(campaigns))
    return [BidRequest.model_validate(day.request()) for day in days]


def _segb(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "segb", *arguments], check=True, stdout=subprocess.DEVNULL)


@contextmanager
def _timed(name: str) -> Iterator[None]:
    began, cpu = time.perf_counter(), _cpu_seconds()
    yield
    print(f"{name:42}{time.perf_counter() - began:9.3f}{_cpu_seconds() - cpu:9.3f}", flush=True)


def _cpu_seconds() -> float:
    """Of this process and of the children that have ended, which leaves out the servers."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
