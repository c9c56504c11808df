"""What a bidder should have done: from any point, the best multiplier to hold for the rest of the period."""

import numpy as np

from segb.bidding.guardrails import DEFAULT_CEILING, LEAST_MULTIPLIER
from segb.bidding.records import Field, Floats
from segb.bidding.score import score
from segb_training.market.oracle import affordable_share
from segb_training.market.periods import Indices, Periods, interpolate

ZOOM_POINTS = 17
TIE_BREAK = 1e-5  # among equal scores, the multiplier nearest the target


def best_multipliers(played: Periods, target: Floats) -> tuple[Floats, Floats]:
    """At each step, given what `played` had spent and won by then: the multiplier, and the final score."""
    table, grid = played.table, played.market.log_grid
    rest = played.market.outcomes[:, ::-1, :, 1:].cumsum(axis=1)[:, ::-1]  # cost and conversions to the end
    outcomes = table[..., [Field.COST, Field.EXPECTED_CONVERSIONS]]
    before = outcomes.cumsum(axis=1) - outcomes
    budget, log_target = table[:, -1, Field.BUDGET, None], np.log(target)[:, None]
    lowest, highest = log_target + np.log(LEAST_MULTIPLIER), log_target + np.log(DEFAULT_CEILING)
    rows = np.arange(len(played))

    def search(step: int, candidates: Floats, totals: Floats) -> tuple[Indices, Floats]:
        spent, won = before[:, step, :1], before[:, step, 1:]
        share = affordable_share(totals[..., 0], budget - spent)
        final = score(won + share * totals[..., 1], spent + share * totals[..., 0], target[:, None])
        # A multiplier that runs out early is no better than the one that just lasts.
        preferred = final * (1 - TIE_BREAK * np.abs(candidates - log_target)) * (0.99 + 0.01 * share)
        best = np.where(candidates <= highest, preferred, -1.0).argmax(axis=1)
        return best, final[rows, best]

    multipliers, scores = np.empty(table.shape[:2]), np.empty(table.shape[:2])
    for step in range(played.steps):
        best, _ = search(step, grid, rest[:, step].astype(np.float64))
        low, high = grid[rows, np.maximum(best - 1, 0)], grid[rows, np.minimum(best + 1, grid.shape[1] - 1)]
        zoom = np.clip(np.linspace(low, high, ZOOM_POINTS, axis=1), lowest, highest)
        best, scores[:, step] = search(step, zoom, interpolate(grid, rest[:, step], np.exp(zoom)))
        multipliers[:, step] = np.exp(zoom[rows, best])
    return multipliers, scores
