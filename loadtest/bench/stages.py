"""Where a request's time goes, in one process with no HTTP and no Redis. It has no bar."""

import statistics
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from loadtest.bench.baselines.bids import split
from loadtest.bench.service import add_model_option
from loadtest.bench.traffic import LAST_STEP, body, stored_before
from segb.api.requests import BidRequest
from segb.api.responses import BidResponse
from segb.bidding import guardrails
from segb.bidding.decide import decide
from segb.bidding.features import observe, returns_to_go
from segb.bidding.records import stack
from segb.history.codec import decode, encode
from segb.runtime.bundle import read_bundle
from segb.runtime.model import BundleModel
from segb.runtime.onnx_backend import onnx_model

BATCH_SIZES = (1, 32)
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
    questions = [BidRequest.model_validate_json(each).question() for each in bodies]
    histories = [decode(each) for each in stored]
    records = stack([histories[row].records_for(questions[row]) for row in seeds])
    observation = observe(records, model.context)
    states, scores = observation.states, observation.scores
    decisions = decide(records, model, seeds)
    answers = split(decisions, model.version)
    return {
        "parse": lambda: [BidRequest.model_validate_json(each).question() for each in bodies],
        "history decode": lambda: stack([decode(stored[row]).records_for(questions[row]) for row in seeds]),
        "features": lambda: observe(records, model.context),
        "model": lambda: model.infer(states, returns_to_go(scores, model.target_return), seeds),
        "guardrails": lambda: (
            [question.must_stop for question in questions],
            guardrails.limit(decisions.multiplier, records),
            guardrails.spend_cap(records[:, -1]),
        ),
        "history encode": lambda: [
            encode(histories[row].with_answer(questions[row], answers[row])) for row in seeds
        ],
        "response": lambda: [BidResponse.of(answer, True, None).model_dump_json() for answer in answers],
    }


def _median_seconds(stage: Callable[[], object], seconds: float) -> float:
    timings: list[float] = []
    end = time.perf_counter() + seconds
    while (began := time.perf_counter()) < end or len(timings) < LEAST_REPEATS:
        stage()
        timings.append(time.perf_counter() - began)
    return statistics.median(timings)
