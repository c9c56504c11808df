"""The state that the models see. Training, replay and serving all get it from `observe`.

Every feature is a ratio, so cents or dollars, and clicks or sales, give the same state. Past states
are measured against the budget and target in force now, so a change to either acts at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segb.bidding.calibration import calibration
from segb.bidding.records import Field, Flags, Floats
from segb.bidding.score import score
from segb.bidding.timeline import TICKS, resample

Float32Array = NDArray[np.float32]

RECENT_TICKS = 4
WINDOWS = ("last", "recent", "all")  # the last tick, the last RECENT_TICKS, and the period so far


class Signals:
    """What the formulas read, at each tick. Money is in budgets, and a pvalue is its worth at the target,
    in budgets too. A window's totals are [WINDOWS, campaigns, ticks], and all else is [campaigns, ticks]."""

    def __init__(self, records: Floats, back: Floats, target: Floats) -> None:
        budget = records[:, -1, Field.BUDGET, None]
        timeline = resample(records, np.concatenate([back[0] + np.arange(RECENT_TICKS, 0, -1), back]))
        totals, in_budgets = timeline.totals.transpose(2, 0, 1), target[:, None] / budget
        now = totals[..., RECENT_TICKS:]
        windows = np.stack(
            [now - totals[..., RECENT_TICKS - 1 : -1], now - totals[..., :-RECENT_TICKS], now], 1
        )
        self.time, self.volume, self.wins, cost, value, worth, bids, bid_worth, prices = windows
        self.cost, self.prices = cost / budget, prices / budget
        self.value, self.worth, self.bid_worth = (
            value * in_budgets,
            worth * in_budgets,
            bid_worth * in_budgets,
        )
        self.charged = np.where(cost > 0, self.cost, np.nan)  # wins whose cost is yet to come were not free
        self.multiplier = bids / bid_worth / target[:, None]
        self.spend, self.mean_worth = self.cost / self.time, self.worth / self.volume

        self.sent_volume, sent_pvalue = timeline.forecast[:, RECENT_TICKS:].transpose(2, 0, 1)
        self.coming_volume = _first_known(self.sent_volume, self.volume[0] / self.time[0])
        self.coming_worth = _first_known(sent_pvalue * in_budgets, *self.mean_worth)
        self.time_left, self.budget_left = 1 - self.time[2], np.maximum(1 - self.cost[2], 0)
        self.pace = (self.budget_left + 0.002) / (self.time_left + 0.002)
        self.slack = self.value[2] - self.cost[2]  # what the target still allows to be spent for nothing


Formula = Callable[[Signals], Floats | Flags]

FORMULAS: dict[str, Formula] = {
    "time_left": lambda s: s.time_left,
    "budget_left": lambda s: s.budget_left,
    "value": lambda s: np.arcsinh(s.value[2]),
    "pace": lambda s: np.log(s.pace),
    "slack": lambda s: np.arcsinh(10 * s.slack),
    "slack_left": lambda s: np.arcsinh(5 * s.slack / (s.budget_left + 0.02)),
    "forecast": lambda s: s.sent_volume >= 0,  # 1 where one was sent
    "volume": lambda s: np.log1p(s.coming_volume / TICKS),
    "worth": lambda s: np.log(s.coming_volume * s.coming_worth + 0.01),  # of the coming traffic
}
# Each of these gives a feature for each window, such as `cpa_recent`.
WINDOW_FORMULAS: dict[str, Formula] = {
    "multiplier": lambda s: np.log(_first_known(s.multiplier, s.multiplier[1], s.multiplier[2])),
    "bidding": lambda s: s.bid_worth / s.worth,  # the share of traffic that got a bid
    "spend": lambda s: np.log(s.spend + 0.01),  # against an even pace
    "overspend": lambda s: np.log(s.spend / s.pace + 0.01),  # against the pace that would just last
    "win_rate": lambda s: np.log(s.wins / s.volume + 1e-4),
    "value_share": lambda s: np.log(s.value / s.worth + 1e-4),
    "cpa": lambda s: np.log(s.charged / s.value),
    "shading": lambda s: np.log(s.multiplier * s.value / s.charged),  # which shows how widely prices spread
    "paid": lambda s: np.log(s.charged / s.wins / s.coming_worth),
    "price": lambda s: np.log(np.where(s.prices > 0, s.prices / s.worth, np.nan)),
    "priced": lambda s: s.prices > 0,  # 1 where `price` is known
    "pvalue_shift": lambda s: np.log(s.coming_worth / s.mean_worth),
    "volume_shift": lambda s: np.log((s.coming_volume + TICKS) / (s.volume / s.time + TICKS)),
}
# The planner's condition y, which is the last feature.
ATTRIBUTE_FORMULAS: dict[str, Formula] = {
    "supply": lambda s: np.log(
        (s.worth[2] + s.coming_volume * s.coming_worth / TICKS) / (s.time[2] + 1 / TICKS) + 0.01
    ),
}
FEATURES = (
    *FORMULAS,
    *(f"{name}_{window}" for name in WINDOW_FORMULAS for window in WINDOWS),
    *ATTRIBUTE_FORMULAS,
)
INDEX = {name: index for index, name in enumerate(FEATURES)}
# What the planner predicts of the next state. Time needs no prediction, and the rest follows from these.
PLANNED = ("budget_left", "value", "win_rate_last", "volume", "worth")

LOG_LIMIT = 12.0


@dataclass(frozen=True)
class Observation:
    states: Float32Array  # [campaigns, ticks, FEATURES]; the last tick is now
    scores: Float32Array  # [campaigns, ticks]: the expected score so far, in units of budget / target
    target_cpa: Floats  # [campaigns]: the target for an expected conversion, after calibration

    def feature(self, name: str) -> Floats:
        return self.states[:, -1, INDEX[name]].astype(np.float64)


def returns_to_go(scores: Float32Array, target_return: float) -> Float32Array:
    """What is still to be scored. It stops at 0, since logs hold no campaign that aimed to lose score."""
    return np.asarray(np.maximum(np.float32(target_return) - scores, 0))


def observe(records: Floats, ticks: int) -> Observation:
    """The last `ticks` states of each campaign."""
    return observe_at(records, np.arange(ticks - 1.0, -1, -1))


@np.errstate(all="ignore")  # an empty window gives 0 / 0, which stands for "unknown" until the last line
def observe_at(records: Floats, back: Floats) -> Observation:
    """The states at each of `back` ticks before the request, which are about a tick apart."""
    target = records[:, -1, Field.TARGET_CPA] * calibration(records)
    signals = Signals(records, back, target)
    features = np.concatenate(
        [
            [formula(signals) for formula in FORMULAS.values()],
            *(formula(signals) for formula in WINDOW_FORMULAS.values()),
            [formula(signals) for formula in ATTRIBUTE_FORMULAS.values()],
        ]
    ).transpose(1, 2, 0)
    states = np.where(np.isnan(features), 0, features.clip(-LOG_LIMIT, 2 * LOG_LIMIT)).astype(np.float32, "C")
    scores = np.fmin(np.fmax(score(signals.value[2], signals.cost[2], 1.0), 0), 1e6).astype(np.float32)
    return Observation(states, scores, target)


def _first_known(first: Floats, *others: Floats) -> Floats:
    for other in others:
        first = np.where(np.isnan(first), other, first)
    return first
