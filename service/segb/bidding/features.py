"""The state that the models see. Training, replay and serving all get it from `observe`.

Every feature is a ratio, so cents or dollars, and clicks or sales, give the same state. Past states
are measured against the budget and target in force now, so a change to either acts at once.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segb.bidding.calibration import calibration
from segb.bidding.records import Field, Floats
from segb.bidding.score import score
from segb.bidding.timeline import TICKS, Total, resample

Float32Array = NDArray[np.float32]

RECENT_TICKS = 4
WINDOWS = ("last", "recent", "all")
WINDOW_FEATURES = (
    "multiplier",  # log(multiplier / target)
    "bidding",  # the share of traffic that got a bid
    "spend",  # log(spend rate / even pace)
    "overspend",  # log(spend rate / the rate that would just use up the budget)
    "win_rate",
    "value_share",  # log(expected conversions won / on offer)
    "cpa",  # log(CPA / target)
    "shading",  # log(multiplier / CPA), which shows how widely prices spread
    "paid",  # log(price of a win / worth of a coming opportunity)
    "price",  # log(least winning price / worth of an opportunity then)
    "priced",  # 1 where `price` is known
    "pvalue_shift",  # log(coming mean pvalue / the window's)
    "volume_shift",
)
FEATURES = (
    "time_left",
    "budget_left",
    "value",  # asinh(expected conversions x target / budget)
    "pace",  # log(budget left / time left)
    "slack",  # asinh of what the target still allows to be spent for nothing, against the budget
    "slack_left",  # the same against the budget left
    "forecast",  # 1 where one was sent
    "volume",  # log of the coming opportunities
    "worth",  # log(worth of the coming traffic / even pace)
    *(f"{name}_{window}" for name in WINDOW_FEATURES for window in WINDOWS),
    "supply",  # log(worth of a period's traffic / budget): the planner's condition y, and so the last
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
    budget = records[:, -1, Field.BUDGET]
    timeline = resample(records, np.concatenate([back[0] + np.arange(RECENT_TICKS, 0, -1), back]))

    # From here on money is in budgets, and a pvalue is its worth at the target, in budgets too.
    units = np.ones((len(Total), len(records), 1))
    units[[Total.COST, Total.BID_SUM, Total.PRICE_SUM]] = 1 / budget[:, None]
    units[[Total.EXPECTED_CONVERSIONS, Total.PVALUE_SUM, Total.BID_PVALUE_SUM]] = (target / budget)[:, None]
    totals = timeline.totals.transpose(2, 0, 1) * units  # [Total, campaigns, ticks]
    now = totals[..., RECENT_TICKS:]
    windows = np.stack([now - totals[..., RECENT_TICKS - 1 : -1], now - totals[..., :-RECENT_TICKS], now], 1)
    time, volume, wins, cost, value, worth, bids, bid_worth, prices = windows  # [WINDOWS, campaigns, ticks]

    sent_volume, sent_pvalue = timeline.forecast[:, RECENT_TICKS:].transpose(2, 0, 1)
    mean_worth = worth / volume
    coming_volume = _first_known(sent_volume, volume[0] / time[0])
    coming_worth = _first_known(sent_pvalue * units[Total.PVALUE_SUM], *mean_worth)
    time_left, budget_left = 1 - time[2], np.maximum(1 - cost[2], 0)
    pace = (budget_left + 0.002) / (time_left + 0.002)
    spend, multiplier = cost / time, bids / bid_worth
    slack = value[2] - cost[2]
    charged = np.where(cost > 0, cost, np.nan)  # wins whose cost is yet to come were not free

    by_window = (
        np.log(_first_known(multiplier, multiplier[1], multiplier[2])),
        bid_worth / worth,
        np.log(spend + 0.01),
        np.log(spend / pace + 0.01),
        np.log(wins / volume + 1e-4),
        np.log(value / worth + 1e-4),
        np.log(charged / value),
        np.log(multiplier * value / charged),
        np.log(charged / wins / coming_worth),
        np.log(np.where(prices > 0, prices / worth, np.nan)),
        prices > 0,
        np.log(coming_worth / mean_worth),
        np.log((coming_volume + TICKS) / (volume / time + TICKS)),
    )
    features = np.array(
        [
            time_left,
            budget_left,
            np.arcsinh(value[2]),
            np.log(pace),
            np.arcsinh(10 * slack),
            np.arcsinh(5 * slack / (budget_left + 0.02)),
            sent_volume >= 0,
            np.log1p(coming_volume / TICKS),
            np.log(coming_volume * coming_worth + 0.01),
            *(window for feature in by_window for window in feature),
            np.log((worth[2] + coming_volume * coming_worth / TICKS) / (time[2] + 1 / TICKS) + 0.01),
        ]
    ).transpose(1, 2, 0)
    states = np.where(np.isnan(features), 0, features.clip(-LOG_LIMIT, 2 * LOG_LIMIT)).astype(np.float32, "C")
    scores = np.fmin(np.fmax(score(value[2], cost[2], 1.0), 0), 1e6).astype(np.float32)
    return Observation(states, scores, target)


def _first_known(first: Floats, *others: Floats) -> Floats:
    for other in others:
        first = np.where(np.isnan(first), other, first)
    return first
