"""What the bidding metrics are read from: each new decision, and each call of a model."""

import time
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from segb.bidding.decide import Model
from segb.bidding.features import FEATURES, Singles
from segb.bidding.records import Field
from segb.history.entries import Decision, History, Question
from segb.serving.metrics import Labelled, Metrics

LARGEST = 100.0  # of a ratio, so that one absurd request does not ruin a histogram's sum


class ServedModel(Model, Labelled, Protocol):
    @property
    def feature_ranges(self) -> Mapping[str, tuple[float, float]]:
        """The lowest and highest value of each feature in training."""

    @property
    def failed(self) -> bool:
        """Whether its device has given an error, and has not passed `check` since."""

    def check(self) -> None:
        """Raises if its device cannot be trusted."""


class WatchedModel:
    """A model that times its calls, and counts the inputs that are unlike its training."""

    def __init__(self, model: ServedModel, metrics: Metrics) -> None:
        self.context, self.target_return = model.context, model.target_return
        self._model, self._metrics = model, metrics
        ranges = [model.feature_ranges.get(name, (-np.inf, np.inf)) for name in FEATURES]
        self._lowest, self._highest = np.array(ranges, np.float32).T
        self._inputs = metrics.inputs.labels(model.version)
        self._seconds = metrics.stage_seconds.labels("model")

    def infer(self, states: Singles, returns: Singles, seeds: Sequence[int]) -> tuple[Singles, Singles]:
        now = states[:, -1]
        outside = ((now < self._lowest) | (now > self._highest)).sum(axis=0)
        self._inputs.inc(len(now))
        for index in outside.nonzero()[0]:
            self._metrics.inputs_outside.labels(self._model.version, FEATURES[index]).inc(int(outside[index]))
        began = time.perf_counter()
        outputs = self._model.infer(states, returns, seeds)
        self._seconds.observe(time.perf_counter() - began)
        return outputs


def watch_decision(metrics: Metrics, question: Question, history: History, decision: Decision) -> None:
    asked = question.record.tolist()
    step, budget, target = asked[Field.STEP], asked[Field.BUDGET], asked[Field.TARGET_CPA]
    cost, expected = asked[Field.COST], asked[Field.EXPECTED_CONVERSIONS]
    source, version = decision.origin.source, decision.origin.model_version
    if source != "guardrail":
        metrics.multiplier.labels(source, version).observe(decision.multiplier / target)
    if step and budget:
        metrics.pace.observe(min(cost / budget * asked[Field.STEPS] / step, LARGEST))
    if expected:
        metrics.cpa.observe(min(cost / expected / target, LARGEST))
    if budget and len(history.entries) and history.latest_step == step - 1:
        last = history.decision(-1)
        if last.origin.source == "model" and history.entries["record"][-1, Field.BUDGET] == budget:
            error = abs(last.planned_budget - max(budget - cost, 0)) / budget
            metrics.planner_error.labels(last.origin.model_version).observe(error)
