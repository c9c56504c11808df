"""Replay a dataset against several bidders, and score each beside the oracle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from segb.bidding.records import Field, Floats
from segb.errors import SegbError
from segb_training.data.dataset import Dataset
from segb_training.market.oracle import oracle
from segb_training.market.replay import Bidder, Replay, replay

VALIDATION_SCALES = (0.5, 1.0, 1.5)
OVER_TARGET = 1.1


@dataclass(frozen=True)
class Trial:
    """Every bidder's replay of one dataset at one budget scale."""

    budget_scale: float
    oracle: Floats  # for each period, in the order of the replays
    replays: dict[str, list[Replay]]  # by bidder; one replay for each group of the dataset

    def scores(self, bidder: str) -> Floats:
        return np.concatenate([run.score for run in self.replays[bidder]])

    def share_of_oracle(self, bidder: str) -> float:
        return ratio(self.scores(bidder).sum(), self.oracle.sum())


def run_trials(
    dataset: Dataset, bidders: Mapping[str, Bidder], budget_scales: Sequence[float]
) -> list[Trial]:
    if not dataset.has_landscapes:
        raise SegbError("Replay needs landscapes, and this dataset has none: its logs held no prices.")
    trials = []
    for scale in budget_scales:
        groups = [group.scaled(Field.BUDGET, scale) for group in dataset.groups]
        replays = {name: [replay(group, bidder) for group in groups] for name, bidder in bidders.items()}
        trials.append(Trial(scale, np.concatenate([oracle(group) for group in groups]), replays))
    return trials


def mean_share_of_oracle(dataset: Dataset, bidder: Bidder) -> float:
    trials = run_trials(dataset, {"model": bidder}, VALIDATION_SCALES)
    return float(np.mean([trial.share_of_oracle("model") for trial in trials]))


def summarise(trials: Sequence[Trial]) -> dict[str, Any]:
    """The figures that `segb evaluate --json` prints."""
    bidders = list(trials[0].replays)
    scales: list[dict[str, Any]] = [
        {
            "budget_scale": trial.budget_scale,
            "oracle": float(trial.oracle.mean()),
            "bidders": {bidder: _figures(trial, bidder) for bidder in bidders},
        }
        for trial in trials
    ]
    mean = {
        bidder: {
            figure: float(np.mean([scale["bidders"][bidder][figure] for scale in scales]))
            for figure in ("share_of_oracle", "over_target")
        }
        for bidder in bidders
    }
    return {"periods": len(trials[0].oracle), "mean": mean, "scales": scales}


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def _figures(trial: Trial, bidder: str) -> dict[str, Any]:
    runs = trial.replays[bidder]
    cost = np.concatenate([run.cost for run in runs])
    conversions = np.concatenate([run.conversions for run in runs])
    final = np.concatenate([run.table[:, -1] for run in runs])
    sources = np.concatenate([run.source.ravel() for run in runs])
    return {
        "share_of_oracle": trial.share_of_oracle(bidder),
        "score": float(trial.scores(bidder).mean()),
        "conversions": float(conversions.mean()),
        "budget_spent": ratio(cost.sum(), final[:, Field.BUDGET].sum()),
        "cpa_to_target": ratio(cost.sum(), conversions @ final[:, Field.TARGET_CPA]),
        "over_target": float(np.mean(cost > OVER_TARGET * conversions * final[:, Field.TARGET_CPA])),
        "answers": {source: int((sources == source).sum()) for source in ("model", "fallback", "guardrail")},
    }
