"""Whole days of 1,000 campaigns through POST /bid/batch, in recorded model answers a second.

Each step is one batch, sent when the last was answered. With --release the two servers take turns, a day
each, and with Redis segb's median day must reach 2.2 times the release's rate.
"""

from argparse import ArgumentParser, Namespace
from collections import Counter
from contextlib import ExitStack
from statistics import median

from loadtest.bench.generator import post_batch
from loadtest.bench.service import add_model_option, add_release_option, ratio_misses, release_process
from loadtest.bench.traffic import batch_body, warm_up
from loadtest.market import REQUESTS_A_DAY
from loadtest.processes import redis_process, segb_process

BAR = 2.2


def add_options(parser: ArgumentParser) -> None:
    add_model_option(parser)
    add_release_option(parser)
    parser.add_argument("--store", choices=["redis", "sqlite"], default="redis", help="of histories")
    parser.add_argument("--campaigns", type=int, default=1000, help="in each batch")
    parser.add_argument("--days", type=int, default=3, help="for each server")


def run(options: Namespace) -> list[str] | None:
    with ExitStack() as stack:

        def own_store() -> list[str]:
            if options.store == "sqlite":
                return []
            return [f"--redis-url={stack.enter_context(redis_process()).url}"]

        urls = {"segb": stack.enter_context(segb_process(f"--model={options.model}", *own_store())).url}
        if options.release:
            urls["release"] = stack.enter_context(release_process(options.release, *own_store())).url
        rates: dict[str, list[float]] = {name: [] for name in urls}
        for url in urls.values():
            warm_up(url)
        for day in range(options.days):
            for name, url in urls.items():
                seconds, outcomes = _play_day(url, range(options.campaigns), f"day-{day}")
                rates[name].append(outcomes["model"] / seconds)
                print(f"{name}, day {day + 1}: {rates[name][-1]:.0f} a second; {dict(outcomes)}", flush=True)
    if not options.release:
        return None
    misses = ratio_misses(median(rates["segb"]), median(rates["release"]), "the release", BAR)
    return misses if options.store == "redis" else None


def _play_day(url: str, campaigns: range, period: str) -> tuple[float, Counter[str]]:
    """Only the wait for each batch is timed."""
    steps = [post_batch(url, batch_body(campaigns, step, period)) for step in range(REQUESTS_A_DAY)]
    return sum(seconds for seconds, _ in steps), sum((outcomes for _, outcomes in steps), Counter[str]())
