"""The best single multiplier, chosen in hindsight."""

import numpy as np

from segb.bidding.records import Field, Floats
from segb.bidding.score import score
from segb_training.data.periods import Periods

ZOOM_POINTS = 33


def oracle(periods: Periods, true_rate: Floats | float = 1.0) -> Floats:
    """Each period's best expected score: first over the grid, then between the best point's neighbours."""
    periods = periods.scaled(Field.TARGET_CPA, np.reshape(true_rate, (-1, 1)))
    grid = periods.market.log_grid
    rows = np.arange(len(periods))
    best = _held_all_period(periods, grid).argmax(axis=1)
    low, high = grid[rows, np.maximum(best - 1, 0)], grid[rows, np.minimum(best + 1, grid.shape[1] - 1)]
    zoom = np.column_stack([np.linspace(low, high, ZOOM_POINTS, axis=1), grid[rows, best]])
    return np.asarray(_held_all_period(periods, zoom).max(axis=1) * true_rate)


def _held_all_period(periods: Periods, log_multipliers: Floats) -> Floats:
    cost, conversions = np.zeros_like(log_multipliers), np.zeros_like(log_multipliers)
    for step in range(periods.steps):
        _, step_cost, step_conversions = np.moveaxis(periods.market.at(step, np.exp(log_multipliers)), 2, 0)
        share = affordable_share(step_cost, periods.table[:, step, Field.BUDGET, None] - cost)
        cost += share * step_cost
        conversions += share * step_conversions
    return score(conversions, cost, periods.table[:, -1, Field.TARGET_CPA, None])


def affordable_share(cost: Floats, allowed: Floats) -> Floats:
    """The part of a step that fits in what may be spent."""
    allowed = np.maximum(allowed, 0.0)
    return np.asarray(np.divide(allowed, cost, out=np.ones_like(cost), where=cost > allowed))
