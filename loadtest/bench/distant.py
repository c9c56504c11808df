"""Redis 30 ms away: single requests at midday, and then a batch of 10,000.

Every answer must be the model's, and recorded.
"""

import time
from argparse import ArgumentParser, Namespace
from statistics import median

from redis import Redis

from loadtest.bench.delay import delayed
from loadtest.bench.generator import drive, post_batch
from loadtest.bench.service import add_serve_options, start_service
from loadtest.bench.traffic import MIDDAY, batch_body, fill, one_each, warm_up
from loadtest.processes import redis_process

CONNECTIONS = 256
PINGS = 9


def add_options(parser: ArgumentParser) -> None:
    add_serve_options(parser)
    parser.add_argument("--round-trip-ms", type=float, default=30.0, help="to Redis and back")
    parser.add_argument("--rate", type=float, default=300.0, help="single requests a second")
    parser.add_argument("--seconds", type=float, default=10.0, help="of single requests")
    parser.add_argument("--campaigns", type=int, default=10_000, help="in the batch")


def run(options: Namespace) -> list[str]:
    campaigns = range(options.campaigns + round(options.rate * options.seconds))
    batch, singles = campaigns[: options.campaigns], campaigns[options.campaigns :]
    with (
        redis_process() as redis,
        delayed(redis, options.round_trip_ms) as proxy,
        start_service(options, proxy.url) as service,
    ):
        with Redis.from_url(proxy.url) as client:
            print(f"a PING takes {median(_ping_ms(client) for _ in range(PINGS)):.1f} ms")
        warm_up(service.url)
        fill(redis.url, campaigns, MIDDAY)
        replies = drive(service.url, one_each(singles, MIDDAY, options.rate), CONNECTIONS)
        seconds, outcomes = post_batch(service.url, batch_body(batch, MIDDAY))
    print(f"{options.rate:g} a second: {replies.summary()}")
    print(f"batch of {len(batch)}: {seconds:.2f} s; {dict(outcomes)}")
    missing = {
        "single requests": len(singles) - replies.outcomes["model"],
        "of the batch": len(batch) - outcomes["model"],
    }
    return [f"{count} {which} had no recorded model answer" for which, count in missing.items() if count]


def _ping_ms(client: Redis) -> float:
    began = time.perf_counter()
    client.ping()
    return 1000 * (time.perf_counter() - began)
