"""Limits that bind the model and the pacing controller alike."""

import numpy as np

from segb.bidding.records import Field, Floats

DEFAULT_CEILING = 10.0  # x target
LEAST_MULTIPLIER = 1e-4  # x target: a live campaign always bids something
MAX_RISE = 2.0  # from one decision to the next
PROBE_RISE = 1.1  # the least rise while there is traffic but has never been a win
STEP_BUDGET_SHARE = 0.3  # what one step may spend of the budget...
STEP_PACE_MULTIPLE = 4.0  # ...or of an even share of what is left, if that is more


def remaining_budget(request: Floats) -> Floats:
    return np.maximum(request[:, Field.BUDGET] - request[:, Field.COST], 0.0)


def spend_cap(request: Floats) -> Floats:
    remaining = remaining_budget(request)
    even_share = remaining / np.maximum(request[:, Field.STEPS] - request[:, Field.STEP], 1)
    allowed = np.maximum(STEP_BUDGET_SHARE * request[:, Field.BUDGET], STEP_PACE_MULTIPLE * even_share)
    return np.minimum(remaining, allowed)


def limit(multiplier: Floats, records: Floats) -> Floats:
    """Bound the move since the last decision, then apply the campaign's floor and ceiling."""
    request = records[:, -1]
    target = request[:, Field.TARGET_CPA]
    multiplier = np.maximum(_limit_move(multiplier, records), LEAST_MULTIPLIER * target)
    given = request[:, Field.MAX_MULTIPLIER]
    ceiling = np.where(np.isnan(given), DEFAULT_CEILING * target, given)
    # A floor that the user set outranks the default ceiling.
    return np.fmax(np.minimum(multiplier, ceiling), request[:, Field.MIN_MULTIPLIER])


def _limit_move(multiplier: Floats, records: Floats) -> Floats:
    request = records[:, -1]
    target = request[:, Field.TARGET_CPA]
    earlier = records[..., Field.STEP] < request[:, None, Field.STEP]
    live = earlier & (records[..., Field.MULTIPLIER] > 0)
    last_live = records.shape[1] - 1 - live[:, ::-1].argmax(axis=1)
    last = records[np.arange(len(records)), last_live]
    has_bid = live.any(axis=1)
    previous = np.where(has_bid, last[:, Field.MULTIPLIER] / last[:, Field.TARGET_CPA], 1.0) * target

    # Steps without traffic, or without a bid, say nothing about the market.
    seen = np.where(has_bid, last[:, Field.OPPORTUNITIES], 0.0)
    paused = earlier.any(axis=1) & (last_live != records.shape[1] - 2)
    idle = (request[:, Field.STEP] > 0) & (paused | (request[:, Field.OPPORTUNITIES] <= seen))
    topped_up = request[:, Field.BUDGET] > last[:, Field.BUDGET]
    ceiling = last[:, Field.MAX_MULTIPLIER]
    unbound = (last[:, Field.MULTIPLIER] == ceiling) & (request[:, Field.MAX_MULTIPLIER] != ceiling)
    most = np.where(idle, previous, np.where(has_bid, MAX_RISE * previous, np.inf))
    most[has_bid & (topped_up | unbound)] = np.inf
    least = np.where(has_bid & ~idle & (request[:, Field.WINS] == 0), PROBE_RISE * previous, 0.0)
    return np.clip(multiplier, least, most)
