"""A step boundary: 10,000 campaigns at midday in one POST /bid/batch, beside single requests.

The model must answer the whole batch in 8 s, and within 100 ms each single request due in that time.
"""

from argparse import ArgumentParser, Namespace
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from loadtest.bench.generator import PATIENCE_SECONDS, drive, post_batch
from loadtest.bench.replies import ANSWER_LIMIT_MS
from loadtest.bench.service import add_serve_options, warm_service
from loadtest.bench.traffic import MIDDAY, batch_body, fill, one_each

LIMIT_SECONDS = 8.0
SINGLE_CONNECTIONS = 64


def add_options(parser: ArgumentParser) -> None:
    add_serve_options(parser)
    parser.add_argument("--campaigns", type=int, default=10_000, help="in the batch")
    parser.add_argument("--rate", type=float, default=50.0, help="single requests a second")


def run(options: Namespace) -> list[str]:
    campaigns = range(options.campaigns + round(options.rate * LIMIT_SECONDS))
    batch = batch_body(campaigns[: options.campaigns], MIDDAY)
    sends = one_each(campaigns[options.campaigns :], MIDDAY, options.rate)
    with warm_service(options) as (service, redis), ThreadPoolExecutor(1) as thread:
        fill(redis.url, campaigns, MIDDAY)
        started = Event()
        posting = thread.submit(_post_once_started, service.url, batch, started)
        replies = drive(service.url, sends, SINGLE_CONNECTIONS, started.set)
        seconds, outcomes = posting.result()

    singles = replies.between(0.0, seconds)
    print(f"batch of {options.campaigns}: {seconds:.2f} s; {dict(outcomes)}")
    print(f"single requests meanwhile: {singles.summary()}")
    faults = []
    if seconds > LIMIT_SECONDS:
        faults.append(f"the batch took over {LIMIT_SECONDS:g} s")
    if outcomes["model"] != options.campaigns:
        faults.append("the model did not answer the whole batch")
    if singles.percentile_ms(100) >= ANSWER_LIMIT_MS:
        faults.append(f"a single request had no model answer within {ANSWER_LIMIT_MS:g} ms")
    return faults


def _post_once_started(url: str, batch: bytes, started: Event) -> tuple[float, Counter[str]]:
    started.wait(PATIENCE_SECONDS)
    return post_batch(url, batch)
