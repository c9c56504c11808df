"""A model's latency when every request is at step 47, with all the earlier steps in its history."""

from argparse import ArgumentParser, Namespace

from loadtest.bench.generator import drive
from loadtest.bench.replies import P99_LIMIT_MS
from loadtest.bench.service import add_serve_options, warm_service
from loadtest.bench.traffic import LAST_STEP, fill, one_each

CONNECTIONS = 32


def add_options(parser: ArgumentParser) -> None:
    add_serve_options(parser)
    parser.add_argument("--rate", type=float, default=10.0, help="requests a second")
    parser.add_argument("--seconds", type=float, default=30.0, help="of load")


def run(options: Namespace) -> list[str]:
    campaigns = range(round(options.rate * options.seconds))
    with warm_service(options) as (service, redis):
        fill(redis.url, campaigns, LAST_STEP)
        replies = drive(service.url, one_each(campaigns, LAST_STEP, options.rate), CONNECTIONS)
    print(f"{options.rate:g} a second at step {LAST_STEP}: {replies.summary()}")
    return [] if replies.percentile_ms(99) < P99_LIMIT_MS else [f"P99 is not under {P99_LIMIT_MS:g} ms"]
