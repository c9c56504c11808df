"""Limits that bind the model and the pacing controller alike.

They count time in ticks of 1/48 of the period, so that finer steps allow nothing more.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from segb.bidding.features import Signals
from segb.bidding.records import Field, Flags, Floats
from segb.bidding.timeline import TICKS, TYPICAL_SHADING

DEFAULT_CEILING = 10.0  # x target
LEAST_MULTIPLIER = 1e-4  # x target: a live campaign always bids something
MAX_RISE = 2.0  # in a tick
PROBE_RISE = 1.1  # the least rise in a tick, while there is traffic but has never been a win
OPENING_CEILING = 2.0  # x target, until a bid has met traffic
BRAKE_TICKS, BRAKE_TOLERANCE = 3, 0.05
# Over the last part of a period's usual traffic, the highest bid falls toward the period's mean multiplier.
LAST_PART = 0.25
LATE_RISES = (1.2, 2.4)  # x that mean: at the very end, and where the last part begins
TICK_BUDGET_SHARE = 0.3  # what a step of a tick or more may spend of the budget...
STEP_PACE_MULTIPLE = 4.0  # ...or of an even share of what is left, if that is more


def remaining_budget(request: Floats) -> Floats:
    return np.maximum(request[:, Field.BUDGET] - request[:, Field.COST], 0.0)


def stop_reason(request: Floats) -> NDArray[np.str_]:
    """Why a campaign must not bid at all, or an empty string."""
    spent = np.where(request[:, Field.COST] >= request[:, Field.BUDGET], "budget_spent", "")
    paused = np.where(request[:, Field.MAX_MULTIPLIER] == 0, "paused", spent)
    return np.where(request[:, Field.STEP] >= request[:, Field.STEPS], "closed", paused)


def spend_cap(request: Floats) -> Floats:
    remaining, steps = remaining_budget(request), request[:, Field.STEPS]
    even_share = remaining / np.maximum(steps - request[:, Field.STEP], 1)
    burst = TICK_BUDGET_SHARE * np.minimum(TICKS / steps, 1) * request[:, Field.BUDGET]
    return np.minimum(remaining, np.maximum(burst, STEP_PACE_MULTIPLE * even_share))


@np.errstate(all="ignore")  # NaN stands for no limit
def limit(multiplier: Floats, records: Floats, signals: Signals, unreported: Floats) -> Floats:
    """A later rule overrides an earlier one. `unreported` is the part of the cost that is an estimate."""
    request, past = records[:, -1], _Past(records)
    multiplier = np.where(_has_no_news(past), past.last_multiplier, multiplier)
    multiplier = np.minimum(np.maximum(multiplier, _probe(past)), _highest_rise(past))
    ceilings = (
        _not_over_target(past, signals, unreported),
        _on_course(signals),
        _brake(signals, unreported),
        _no_dumping(past, signals),
    )
    within_target = np.fmin.reduce(ceilings)
    multiplier = np.where(request[:, Field.SOFT_TARGET] == 1, multiplier, np.fmin(multiplier, within_target))
    multiplier = np.maximum(multiplier, LEAST_MULTIPLIER * request[:, Field.TARGET_CPA])
    multiplier = np.minimum(multiplier, _ceiling(request))
    return np.fmax(multiplier, request[:, Field.MIN_MULTIPLIER])


@dataclass(frozen=True)
class _Past:
    """The campaign's earlier bids above 0, which the next may not leave too far behind."""

    records: Floats

    @property
    def request(self) -> Floats:
        return self.records[:, -1]

    @cached_property
    def age(self) -> Floats:
        """Of each record, in ticks."""
        time = self.records[..., Field.STEP] / self.records[..., Field.STEPS]
        return (time[:, -1:] - time) * TICKS

    @cached_property
    def bids(self) -> Flags:
        return (self.age > 0) & (self.records[..., Field.MULTIPLIER] > 0)

    @cached_property
    def has_bid(self) -> Flags:
        return np.asarray(self.bids.any(axis=1))

    @cached_property
    def last_index(self) -> NDArray[np.intp]:
        return _last_true(self.bids)

    @cached_property
    def last(self) -> Floats:
        return self.records[np.arange(len(self.records)), self.last_index]

    @cached_property
    def last_multiplier(self) -> Floats:
        return self.rescaled(self.last)

    @cached_property
    def is_idle(self) -> Flags:
        """Steps without traffic, or without a bid, say nothing about the market."""
        seen = np.where(self.has_bid, self.last[:, Field.OPPORTUNITIES], 0.0)
        paused = (self.age[:, 0] > 0) & (self.last_index != self.records.shape[1] - 2)
        quiet = self.request[:, Field.OPPORTUNITIES] <= seen
        return np.asarray((self.request[:, Field.STEP] > 0) & (paused | quiet))

    @cached_property
    def has_new_settings(self) -> Flags:
        """The budget has grown, or a ceiling that was binding has changed."""
        request, last = self.request, self.last
        ceiling = last[:, Field.MAX_MULTIPLIER]
        unbound = (last[:, Field.MULTIPLIER] == ceiling) & (request[:, Field.MAX_MULTIPLIER] != ceiling)
        return np.asarray(self.has_bid & ((request[:, Field.BUDGET] > last[:, Field.BUDGET]) | unbound))

    def rescaled(self, bid: Floats) -> Floats:
        """Its multiplier under the present target, or the target itself before the first bid."""
        ratio = np.where(self.has_bid, bid[:, Field.MULTIPLIER] / bid[:, Field.TARGET_CPA], 1.0)
        return np.asarray(ratio * self.request[:, Field.TARGET_CPA])


def _has_no_news(past: _Past) -> Flags:
    """Totals that wait for a refresh. A bid may not rise on them, so it must not drift down either."""
    same = [Field.STEPS, Field.BUDGET, Field.TARGET_CPA, Field.OPPORTUNITIES, Field.WINS, Field.COST]
    is_same = (past.request[:, same] == past.last[:, same]).all(axis=1)
    return np.asarray(past.has_bid & is_same & (past.request[:, Field.COST] > 0) & ~past.has_new_settings)


def _probe(past: _Past) -> Floats:
    """Cost, and value, count as a win."""
    has_won = past.request[:, Field.WINS : Field.EXPECTED_CONVERSIONS + 1].any(axis=1)
    ticks = np.minimum(past.age[np.arange(len(past.records)), past.last_index], 1)
    return np.where(past.has_bid & ~past.is_idle & ~has_won, PROBE_RISE**ticks * past.last_multiplier, 0.0)


def _highest_rise(past: _Past) -> Floats:
    """Measured from the bid of a tick ago, or from the first if none is so old."""
    old = past.bids & (past.age > 1 - 1e-9)
    start = np.where(old.any(axis=1), _last_true(old), past.bids.argmax(axis=1))
    doubled = MAX_RISE * past.rescaled(past.records[np.arange(len(start)), start])
    highest = np.where(past.has_bid, np.maximum(doubled, past.last_multiplier), np.inf)
    return np.where(past.has_new_settings, np.inf, np.where(past.is_idle, past.last_multiplier, highest))


def _not_over_target(past: _Past, signals: Signals, unreported: Floats) -> Floats:
    """A campaign that is over its target does not bid more."""
    is_over = signals.slack[:, -1] + unreported / signals.budget[:, 0] < 0
    return np.where(past.has_bid & is_over, past.last_multiplier, np.inf)


def _on_course(signals: Signals) -> Floats:
    """The response curve must end the period near enough to the target. A bid of the target may always be
    made, since no win pays more than its bid."""
    allowed = np.maximum(np.exp(signals.for_tolerance[:, -1] - signals.log_target[:, 0]), 1)
    allowed = np.where(signals.bid_worth[2, :, -1] > 0, allowed, np.minimum(allowed, OPENING_CEILING))
    return signals.target * np.where(signals.curve.traffic[:, -1] > 0, allowed, TYPICAL_SHADING)


def _brake(signals: Signals, unreported: Floats) -> Floats:
    """The curve is slow to see a market turn dear. More ticks like the last must not break the target."""
    (cost, _, spent), (value, _, won) = signals.cost[..., -1], signals.value[..., -1]
    room = np.maximum((1 + BRAKE_TOLERANCE) * won - spent, 0)
    ahead = cost * np.minimum(BRAKE_TICKS, signals.time_left[:, -1] * TICKS)
    allowed_cpa = 1 / np.maximum(1 - room / ahead, 0)
    ceiling = signals.target * np.maximum(signals.multiplier[0, :, -1] * allowed_cpa * value / cost, 1)
    tells_nothing = (unreported > 0) | (signals.luck[:, -1] > BRAKE_TOLERANCE)  # the last tick's cost
    return np.where(tells_nothing, np.inf, ceiling)


def _no_dumping(past: _Past, signals: Signals) -> Floats:
    """Near the end, money that is left is no reason to bid far above the period's mean."""
    raised = past.request[:, Field.BUDGET] > past.records[..., Field.BUDGET].min(axis=1)
    raised |= past.request[:, Field.TARGET_CPA] > past.records[..., Field.TARGET_CPA].min(axis=1)
    at_ceiling = past.records[..., Field.MULTIPLIER] == past.records[..., Field.MAX_MULTIPLIER]
    raised |= (past.bids & at_ceiling).any(axis=1)
    mean = signals.multiplier[2, :, -1] * signals.target
    left = 1 - signals.curve.usual_share[:, -1]
    return np.where(raised | (left > LAST_PART), np.inf, mean * np.interp(left, (0, LAST_PART), LATE_RISES))


def _ceiling(request: Floats) -> Floats:
    given = request[:, Field.MAX_MULTIPLIER]
    return np.where(np.isnan(given), DEFAULT_CEILING * request[:, Field.TARGET_CPA], given)


def _last_true(flags: Flags) -> NDArray[np.intp]:
    return np.asarray(flags.shape[1] - 1 - flags[:, ::-1].argmax(axis=1))
