"""Means over seeds, and paired intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segb.bidding.records import Floats
from segb.bidding.score import score
from segb.rollout.comparison import t_quantile

MOST_CLUSTERS = 64  # more days or campaigns are left out several at a time
ROUNDING = 1e-20  # a variance below this is none
BEST, RUNS = 5, 30  # the paper's measure


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return "leads" if self.low > 0 else "trails" if self.high < 0 else "unclear"


class Jackknife:
    """Results that share a seed, a day or a campaign are alike, so each of those is left out in turn, for all
    policies at once. The three variances add up. Student's t allows for how few seeds and days there are."""

    def __init__(self, seeds: int, campaign_ids: NDArray[np.str_], period_ids: NDArray[np.str_]) -> None:
        by_seed, by_campaign, by_day = map(_leave_one_out, (np.arange(seeds), campaign_ids, period_ids))
        by_period = np.vstack([by_campaign, by_day])
        self._counts = len(by_seed), len(by_campaign), len(by_day)
        self._seeds = _normalised(np.vstack([np.ones((1, seeds)), by_seed, np.ones((len(by_period), seeds))]))
        self._periods = _normalised(np.vstack([np.ones((1 + len(by_seed), len(period_ids))), by_period]))

    def means(self, values: Floats) -> Floats:
        """Of `values` [seeds, scales, periods]: the plain mean, then each with a cluster left out."""
        return np.asarray(np.einsum("wk,ksw->ws", self._seeds, values @ self._periods.T))

    def estimate(self, figures: Floats) -> Estimate:
        """With a 95% interval, from a figure that was computed of each row of `means`."""
        value = float(figures[0])
        kinds = [kind for kind in np.split(figures[1:], np.cumsum(self._counts)[:-1]) if len(kind)]
        freedoms = np.array([len(kind) - 1 for kind in kinds])
        variances = freedoms * np.array([kind.var() for kind in kinds])
        if variances.sum() < ROUNDING:
            return Estimate(value, value, value)
        freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()  # Welch and Satterthwaite
        reach = float(t_quantile(freedom) * np.sqrt(variances.sum()))
        return Estimate(value, value - reach, value + reach)


def _leave_one_out(ids: NDArray[np.generic]) -> Floats:
    """A row of weights for each cluster, and none if there is only one."""
    cluster = np.unique(ids, return_inverse=True)[1] % MOST_CLUSTERS
    return np.asarray(np.arange(cluster.max() + 1 if cluster.any() else 0)[:, None] != cluster, dtype=float)


def _normalised(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def best_of_runs(conversions: Floats, cost: Floats, target_cpa: Floats) -> Floats:
    """For each period of [seeds, periods], the mean of its BEST scores in RUNS runs. The runs take the
    seeds in turn and draw counted conversions, so this selects luck."""
    seed = np.arange(RUNS) % len(conversions)
    counted = np.random.default_rng(0).poisson(conversions[seed]).astype(np.float64)
    return np.asarray(np.sort(score(counted, cost[seed], target_cpa[seed]), axis=0)[-BEST:].mean(axis=0))
