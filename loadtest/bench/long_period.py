"""A period of 1,440 steps beside a day of 48: its traffic to Redis, and its cost to itself and others.

The period may move 30 MB through Redis, and its last step may be twice as slow as the day's. A batch of
256 may be twice as slow when one of its requests has 1,400 steps of history, both for model answers and
for fallbacks. Each time is a median, and the two cases take turns.
"""

import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from statistics import median
from typing import cast

from redis import Redis

from loadtest.bench.generator import PATIENCE_SECONDS, outcome_of, post_batch
from loadtest.bench.service import add_model_option
from loadtest.bench.traffic import LAST_STEP, batch_of, body, fill, warm_up
from loadtest.market import STEPS
from loadtest.processes import HOST, redis_process, segb_process
from segb.admin_client import AdminClient
from segb.rollout.commands import Switch

LONG_STEPS, LONG_HISTORY, BATCH = 1440, 1400, 256
LIMIT_MEGABYTES, LIMIT_RATIO = 30, 2.0

Timing = tuple[float, Counter[str]]  # seconds, and outcomes


def add_options(parser: ArgumentParser) -> None:
    add_model_option(parser)
    parser.add_argument("--repeats", type=int, default=31, help="of each timing")


def run(options: Namespace) -> list[str]:
    with (
        redis_process() as redis,
        segb_process(f"--redis-url={redis.url}", f"--model={options.model}") as service,
        closing(HTTPConnection(HOST, service.port, timeout=PATIENCE_SECONDS)) as connection,
        closing(AdminClient(service.url, None)) as admin,
    ):

        def last_step(long: bool) -> Timing:
            steps = LONG_STEPS if long else STEPS
            fill(redis.url, [0], steps - 1, steps)
            return _post(connection, body(0, steps - 1, steps=steps))

        def batch(long: bool) -> Timing:
            step, steps = (LONG_HISTORY, LONG_STEPS) if long else (LAST_STEP, STEPS)
            fill(redis.url, [0], step, steps)
            fill(redis.url, others := range(1, BATCH), LAST_STEP)
            bodies = [body(0, step, steps=steps), *(body(other, LAST_STEP) for other in others)]
            return post_batch(service.url, batch_of(bodies))

        warm_up(service.url)
        compare = partial(_compare, options.repeats)
        misses = _whole_period(connection, redis.url)
        misses += compare("the last step", last_step, "model")
        misses += compare(f"{BATCH} model answers", batch, "model")
        admin.send(Switch(on=True))
        return misses + compare(f"{BATCH} fallbacks", batch, "fallback")


def _whole_period(connection: HTTPConnection, redis_url: str) -> list[str]:
    bodies = [body(0, step, "whole", LONG_STEPS) for step in range(LONG_STEPS + 1)]
    before = _megabytes_moved(redis_url)
    outcomes = sum((_post(connection, each)[1] for each in bodies), Counter[str]())
    megabytes = _megabytes_moved(redis_url) - before
    print(f"{LONG_STEPS} steps: {megabytes:.1f} MB through Redis; {dict(outcomes)}", flush=True)
    checks = {
        f"over {LIMIT_MEGABYTES} MB went through Redis": megabytes > LIMIT_MEGABYTES,
        "a step of the period had no recorded model answer": outcomes["model"] != LONG_STEPS,
    }
    return [miss for miss, happened in checks.items() if happened]


def _compare(repeats: int, name: str, timing: Callable[[bool], Timing], expected: str) -> list[str]:
    timings = [timing(long) for _ in range(repeats) for long in (False, True)]
    short_ms, long_ms = (1000 * median(seconds for seconds, _ in timings[first::2]) for first in (0, 1))
    print(f"{name}: {short_ms:.2f} ms, and {long_ms:.2f} ms with a long history = {long_ms / short_ms:.2f}x")
    unexpected = {outcome for _, outcomes in timings for outcome in outcomes} - {expected}
    misses = [f"{name}: an answer was {outcome}" for outcome in unexpected]
    if long_ms > LIMIT_RATIO * short_ms:
        misses.append(f"{name}: over {LIMIT_RATIO:g}x as slow with a long history")
    return misses


def _post(connection: HTTPConnection, request: bytes) -> Timing:
    began = time.perf_counter()
    connection.request("POST", "/bid", request, {"Content-Type": "application/json"})
    response = connection.getresponse()
    answer = response.read()
    return time.perf_counter() - began, Counter([outcome_of(b"%d" % response.status, answer)])


def _megabytes_moved(redis_url: str) -> float:
    with Redis.from_url(redis_url) as client:
        stats = cast(dict[str, int], client.info("stats"))
    return (stats["total_net_input_bytes"] + stats["total_net_output_bytes"]) / 1e6
