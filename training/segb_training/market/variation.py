"""More periods from few. A network that meets the same days again and again learns their futures by heart."""

import numpy as np

from segb.bidding.records import TOTALS, Field, Floats
from segb_training.market.periods import Indices, Periods, interpolate

BUDGET_RANGE = 0.8  # in logs, either way
TARGET_RANGE = 0.3
SPLICES = 3
ALIKE = np.log([2.5, 2.5, 1.5])  # how far budget, target and volume may differ in a splice
CANDIDATES = 32
CHANGE_SHARE = 0.08  # of periods whose budget changes mid-day, and of those whose target does
CHANGE_RANGES = {Field.BUDGET: 0.9, Field.TARGET_CPA: 0.35}


def vary(pool: Periods, rows: Indices, rng: np.random.Generator) -> Periods:
    """The periods at `rows` under other budgets and targets, with the rest of the day taken now and then
    from a period of like size. What a multiplier wins in a step depends on none of these."""
    periods = pool.take(rows)
    for cut in np.sort(_cuts(periods, rng), axis=0):
        _splice(periods, pool.take(_alike(pool, rows, rng)), cut)
    for field, extent in ((Field.BUDGET, BUDGET_RANGE), (Field.TARGET_CPA, TARGET_RANGE)):
        periods = periods.scaled(field, np.exp(rng.uniform(-extent, extent, (len(periods), 1))))
    return periods


def change_mid_day(periods: Periods, rng: np.random.Generator) -> Periods:
    column = (len(periods), 1)
    for field, extent in CHANGE_RANGES.items():
        later = np.arange(periods.steps) >= rng.integers(periods.steps, size=column)
        change = rng.uniform(-extent, extent, column) * (rng.random(column) < CHANGE_SHARE)
        periods = periods.scaled(field, np.exp(later * change))
    return periods


def _cuts(periods: Periods, rng: np.random.Generator) -> Indices:
    """[SPLICES, periods]: steps where the mean pvalue jumps anyway, so that a splice looks natural."""
    mean_pvalue = _log(periods.table[..., Field.PVALUE_SUM]) - _log(periods.table[..., Field.OPPORTUNITIES])
    jumps = np.diff(mean_pvalue, axis=1, prepend=mean_pvalue[:, :1])
    luck = rng.gumbel(size=(SPLICES, *jumps.shape))
    return np.asarray((_log(np.abs(jumps).clip(max=0.3) ** 2) + luck).argmax(axis=2))


def _alike(pool: Periods, rows: Indices, rng: np.random.Generator) -> Indices:
    """For each row another of like size, or itself where none turns up."""
    settings = pool.table[:, 0, [Field.BUDGET, Field.TARGET_CPA]]
    sizes = _log(np.column_stack([settings, pool.table[..., Field.OPPORTUNITIES].sum(axis=1)]))
    candidates = np.column_stack([rng.integers(len(pool), size=(len(rows), CANDIDATES)), rows])
    alike = (np.abs(sizes[candidates] - sizes[rows, None]) <= ALIKE).all(axis=2)
    return np.asarray(candidates[np.arange(len(rows)), alike.argmax(axis=1)])


def _splice(periods: Periods, others: Periods, cut: Indices) -> None:
    periods.logged_steps[:] = np.maximum(others.logged_steps, np.minimum(cut, periods.logged_steps))
    for step in range(periods.steps):
        rows = np.flatnonzero(cut <= step)
        for fields in (TOTALS, Field.MULTIPLIER):
            periods.table[rows, step, fields] = others.table[rows, step, fields]
        if periods.landscapes:
            theirs, grid = others.market, np.exp(periods.market.log_grid[rows])
            moved = interpolate(theirs.log_grid[rows], theirs.outcomes[rows, step], grid)
            periods.market.outcomes[rows, step] = moved


def _log(values: Floats) -> Floats:
    return np.log(values + 1e-30)
