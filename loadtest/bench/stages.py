"""Where a request's time goes, in one process with no HTTP and no Redis. It has no bar."""

import statistics
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

import numpy as np

from loadtest.bench.service import add_model_option
from loadtest.bench.traffic import LAST_STEP, body, stored_before
from segb.api.bids import bid_input, response_body
from segb.bidding import guardrails
from segb.bidding.decide import decide
from segb.bidding.features import observe, returns_to_go
from segb.runtime.bundle import read_bundle
from segb.runtime.model import BundleModel
from segb.runtime.onnx_backend import onnx_model
from segb.schemas import BidRequest
from segb.serving.inference import one_by_one
from segb.serving.pipeline import Answer
from segb.storage.codec import decode, encode
from segb.storage.history import Placed, records_of

BATCH_SIZES = (1, 256)
LEAST_REPEATS = 3


def add_options(parser: ArgumentParser) -> None:
    add_model_option(parser)
    parser.add_argument("--threads", type=int, default=1, help="inference threads")
    parser.add_argument("--seconds", type=float, default=0.2, help="for each stage at each batch size")


def run(options: Namespace) -> None:
    model = onnx_model(read_bundle(options.model), options.threads)
    columns = [
        {name: _median_seconds(stage, options.seconds) / size for name, stage in _stages(model, size).items()}
        for size in BATCH_SIZES
    ]
    print(f"median microseconds a request at step {LAST_STEP}")
    print(f"{'batch of':16}" + "".join(f"{size:9}" for size in BATCH_SIZES))
    for name in columns[0]:
        print(f"{name:16}" + "".join(f"{column[name] * 1e6:9.0f}" for column in columns))
    print(f"{'sum':16}" + "".join(f"{sum(column.values()) * 1e6:9.0f}" for column in columns))


def _stages(model: BundleModel, size: int) -> dict[str, Callable[[], object]]:
    seeds = range(size)
    bodies = [body(campaign, LAST_STEP) for campaign in seeds]
    stored = [stored_before(campaign, LAST_STEP) for campaign in seeds]
    requests = [BidRequest.model_validate_json(each) for each in bodies]
    bids = list(map(bid_input, requests))
    placed = [Placed(bids[row], decode(stored[row])) for row in seeds]
    records = records_of(placed)
    observation = observe(records, model.context)
    returns = returns_to_go(observation.scores, model.target_return)
    decisions = decide(records, model, seeds)
    answers = one_by_one(decisions, model.version)
    return {
        "parse": lambda: [bid_input(BidRequest.model_validate_json(each)) for each in bodies],
        "history decode": lambda: records_of([Placed(bids[row], decode(stored[row])) for row in seeds]),
        "features": lambda: observe(records, model.context),
        "model": lambda: model.infer(observation.states, returns, seeds),
        "guardrails": lambda: (
            guardrails.limit(decisions.multiplier, records, observation.signals, np.zeros(len(records))),
            guardrails.spend_cap(records[:, -1]),
        ),
        "history encode": lambda: [encode(placed[row].answered(answers[row], 0)[0]) for row in seeds],
        "response": lambda: [response_body(Answer(answers[row], True), requests[row]) for row in seeds],
    }


def _median_seconds(stage: Callable[[], object], seconds: float) -> float:
    timings: list[float] = []
    end = time.perf_counter() + seconds
    while (began := time.perf_counter()) < end or len(timings) < LEAST_REPEATS:
        stage()
        timings.append(time.perf_counter() - began)
    return statistics.median(timings)
