"""One worker's time from launch to ready, and its resident memory after whole days of load."""

import time
from argparse import ArgumentParser, Namespace

from loadtest.bench.generator import drive
from loadtest.bench.service import add_serve_options, resident_megabytes, start_service
from loadtest.bench.traffic import whole_days
from loadtest.processes import redis_process

LIMIT_SECONDS = 3.0
LIMIT_MEGABYTES = 250


def add_options(parser: ArgumentParser) -> None:
    add_serve_options(parser)
    parser.add_argument("--rate", type=float, default=500.0, help="requests a second")
    parser.add_argument("--seconds", type=float, default=4.0, help="of load")


def run(options: Namespace) -> list[str]:
    with redis_process() as redis:
        launched = time.perf_counter()
        with start_service(options, redis.url) as service:
            seconds = time.perf_counter() - launched
            idle = resident_megabytes(service)
            replies = drive(service.url, *whole_days(options.rate, options.seconds))
            loaded = resident_megabytes(service)
    print(f"ready in {seconds:.2f} s with {idle:.0f} MB; {loaded:.0f} MB after load ({replies.summary()})")
    faults = []
    if seconds > LIMIT_SECONDS:
        faults.append(f"not ready in {LIMIT_SECONDS:g} s")
    if loaded >= LIMIT_MEGABYTES:
        faults.append(f"not under {LIMIT_MEGABYTES} MB")
    return faults
