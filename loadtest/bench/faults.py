"""Redis killed, frozen, full and emptied: first under steady load, then for six steps of a replayed day.

Under load, every answer must be a 200 within 100 ms, and the model must be back within 5 s of Redis.
In the replay no cap may pass the budget left, and the worst of three outages may cost 5% of the score.
"""

import time
import uuid
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event

import httpx

from loadtest.bench.generator import drive
from loadtest.bench.outages import FAULTS, FailingRedis
from loadtest.bench.replies import ANSWER_LIMIT_MS
from loadtest.bench.service import add_serve_options, start_service
from loadtest.bench.traffic import body, warm_up, whole_days
from loadtest.verdict import ANSWERED, SOUND
from segb.bidding.decide import Decisions
from segb.bidding.guardrails import remaining_budget
from segb.bidding.records import Field, Floats
from segb_training.data.dataset import Dataset
from segb_training.data.stored import load_dataset
from segb_training.evaluation.remote import RemoteBidder
from segb_training.market.replay import Keys, replay
from segb_training.market.simulate import simulate

CALM_SECONDS, OUTAGE_SECONDS, RECOVERY_LIMIT_SECONDS = 1.0, 3.0, 5.0
OUTAGE_STEPS, FIRST_STEPS = 6, (6, 21, 42)
LOSS_LIMIT = 0.05


def add_options(parser: ArgumentParser) -> None:
    add_serve_options(parser)
    parser.add_argument("--rate", type=float, default=200.0, help="requests a second")
    parser.add_argument("--dataset", type=Path, help="to replay, in place of two simulated sparse days")


def run(options: Namespace) -> list[str]:
    dataset = (
        load_dataset(options.dataset) if options.dataset else Dataset((simulate("sparse", 2, 48, seed=1),))
    )
    misses = []
    with ExitStack() as stack:
        redis = FailingRedis(stack)
        url = stack.enter_context(start_service(options, redis.url)).url
        warm_up(url)
        unbroken = _score(url, dataset, redis, FAULTS[0], range(0))
        for fault in FAULTS:
            misses += [f"{fault}: {miss}" for miss in _under_load(url, redis, fault, options.rate)]
            outages = [range(first, first + OUTAGE_STEPS) for first in FIRST_STEPS]
            changes = [_score(url, dataset, redis, fault, steps) / unbroken - 1 for steps in outages]
            figures = ", ".join(f"{change:+.2%}" for change in changes)
            print(f"  score, with an outage from steps {FIRST_STEPS}: {figures}", flush=True)
            if min(changes) <= -LOSS_LIMIT:
                misses.append(f"{fault}: an outage costs {-min(changes):.1%} of the score")
    return misses


def _under_load(url: str, redis: FailingRedis, fault: str, rate: float) -> list[str]:
    started = Event()

    def fail() -> float:
        started.wait(60)
        began = time.perf_counter()
        time.sleep(CALM_SECONDS)
        with redis.outage(fault):
            time.sleep(OUTAGE_SECONDS)
        return time.perf_counter() - began

    with ThreadPoolExecutor(1) as thread:
        failing = thread.submit(fail)
        seconds = CALM_SECONDS + OUTAGE_SECONDS + RECOVERY_LIMIT_SECONDS + 1
        replies = drive(url, *whole_days(rate, seconds), started.set)
        returned = failing.result()
    slowest = max(reply.latency_ms for reply in replies)
    recovery = max([0.0, *(reply.due - returned for reply in replies if reply.outcome not in SOUND)])
    print(f"{fault}: {dict(replies.outcomes)}; slowest {slowest:.1f} ms; model back after {recovery:.2f} s")
    checks = {
        "a request got no 200": replies.outcomes.keys() - ANSWERED,
        f"an answer took {ANSWER_LIMIT_MS:g} ms or more": slowest >= ANSWER_LIMIT_MS,
        f"the model was not back in {RECOVERY_LIMIT_SECONDS:g} s": recovery > RECOVERY_LIMIT_SECONDS,
    }
    return [miss for miss, happened in checks.items() if happened]


def _score(url: str, dataset: Dataset, redis: FailingRedis, fault: str, steps: range) -> float:
    total = 0.0
    with closing(RemoteBidder(url, None)) as remote, ExitStack() as outage:

        def bid(records: Floats, keys: Keys, priors: Floats) -> Decisions:
            step = records[0, -1, Field.STEP]
            if steps and step == steps.start:
                outage.enter_context(redis.outage(fault))
            if steps and step == steps.stop:
                end_outage()
            decisions = remote(records, keys, priors)
            if (decisions.spend_cap > remaining_budget(records[:, -1])).any():
                raise RuntimeError(f"With Redis {fault}, a spend cap passed the budget left.")
            return decisions

        def end_outage() -> None:
            outage.close()
            _wait_for_the_model(url)  # as the minutes between two steps would

        for periods in dataset.groups:
            total += replay(periods, bid).score.sum()
            end_outage()
    return total


def _wait_for_the_model(url: str) -> None:
    give_up = time.monotonic() + RECOVERY_LIMIT_SECONDS
    while time.monotonic() < give_up:
        request = body(0, 0, uuid.uuid4().hex)
        answer = httpx.post(f"{url}/bid", content=request, headers={"Content-Type": "application/json"})
        if answer.json()["recorded"]:
            return
