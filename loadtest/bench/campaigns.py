"""Latency with 10,000 and with 100,000 live campaigns, and the bytes that each takes in Redis.

Redis holds histories up to step 46, and campaigns drawn at random ask for step 47. To allow for noise,
"no slower" is a P50 within 15% + 0.25 ms and a P99 within 50% + 2 ms.
"""

import random
from argparse import ArgumentParser, Namespace
from typing import cast

from redis import Redis

from loadtest.bench.generator import drive
from loadtest.bench.replies import P99_LIMIT_MS, Replies
from loadtest.bench.service import add_serve_options, warm_service
from loadtest.bench.traffic import LAST_STEP, fill, key, one_each

LIMIT_BYTES = 12_000
TOLERANCES = {50: (1.15, 0.25), 99: (1.5, 2.0)}  # by percentile: a factor, and milliseconds on top
CONNECTIONS = 64


def add_options(parser: ArgumentParser) -> None:
    add_serve_options(parser)
    parser.add_argument("--few", type=int, default=10_000, help="live campaigns in the first run")
    parser.add_argument("--many", type=int, default=100_000, help="live campaigns in the second")
    parser.add_argument("--rate", type=float, default=200.0, help="requests a second")
    parser.add_argument("--seconds", type=float, default=8.0, help="of each run")


def run(options: Namespace) -> list[str]:
    with warm_service(options) as (service, redis):
        few, _ = _measure(service.url, redis.url, options.few, options)
        many, largest = _measure(service.url, redis.url, options.many, options)
    faults = [
        f"P{percent} is slower with {options.many} campaigns"
        for percent, (factor, extra_ms) in TOLERANCES.items()
        if many.percentile_ms(percent) > factor * few.percentile_ms(percent) + extra_ms
    ]
    if max(few.percentile_ms(99), many.percentile_ms(99)) >= P99_LIMIT_MS:
        faults.append(f"P99 is not under {P99_LIMIT_MS:g} ms")
    if largest > LIMIT_BYTES:
        faults.append(f"a campaign takes over {LIMIT_BYTES} bytes")
    return faults


def _measure(url: str, redis_url: str, count: int, options: Namespace) -> tuple[Replies, int]:
    """The replies, and the largest history that the service wrote, with its key and Redis's overhead."""
    asking = random.Random(0).sample(range(count), min(count, round(options.rate * options.seconds)))
    fill(redis_url, range(count), LAST_STEP)
    replies = drive(url, one_each(asking, LAST_STEP, options.rate), CONNECTIONS)
    with Redis.from_url(redis_url) as client:
        largest = max(cast(int, client.memory_usage(key(campaign))) for campaign in asking)
        used = cast(dict[str, int], client.info("memory"))["used_memory"]
    print(f"{count} campaigns: {replies.summary()}")
    print(f"  at most {largest} bytes each at step {LAST_STEP}; Redis uses {used / 1e6:.0f} MB", flush=True)
    return replies, largest
