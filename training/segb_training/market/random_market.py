"""Markets of every kind, one for each campaign. They need no auctions: a landscape follows from how the
value on offer is spread over the multiplier that wins it, price / pvalue."""

import numpy as np

from segb.bidding.records import Field, Floats
from segb_training.data.periods import OUTCOMES, Landscapes, Periods, blank_table
from segb_training.market.auction import GRID
from segb_training.market.traffic import shopping_day

POINTS = len(GRID)


def random_day(rng: np.random.Generator, period_id: str, count: int, steps: int) -> Periods:
    drawn = [_random_period(rng, steps) for _ in range(count)]
    table, log_grid, outcomes = (np.stack(part) for part in zip(*drawn, strict=True))
    campaign_ids = np.array([f"random-{index}" for index in range(count)])
    market = Landscapes(log_grid, outcomes.astype(np.float32))
    return Periods(campaign_ids, np.full(count, period_id), table, np.full(count, steps), market)


def _random_period(rng: np.random.Generator, steps: int) -> tuple[Floats, Floats, Floats]:
    volume = _log_uniform(rng, 20, 3e6) * _traffic_shape(rng, steps)
    # Some changes in pvalue move prices along with them. The rest make the market cheaper or dearer.
    calm = rng.random() < 0.4
    pvalue_level, price_level = (_levels(rng, steps, 0.15 if calm else most) for most in (0.6, 0.4))
    centre = price_level - rng.uniform(0.3, 1) * pvalue_level
    spread = _log_uniform(rng, 0.25, 1.8)
    # Dear opportunities are dear for their price, at tilt 0, or for their low pvalue, at tilt 1.
    tilt = rng.uniform(0.3, 1.1)
    # In some markets a few rare opportunities hold much of the value.
    rare_share, rare_gap = (rng.uniform(0, 0.9), rng.uniform(1.5, 6)) if rng.random() < 0.3 else (0.0, 0.0)
    rare_spread = rng.uniform(0.4, 1.5) if rare_share else 0.0

    lowest = centre.min() - max(3.5 * spread, rare_gap + 2.5 * rare_spread)
    log_grid = np.linspace(lowest, centre.max() + spread**2 + 3 * spread, POINTS)
    needed = log_grid - (log_grid[1] - log_grid[0]) / 2  # of the opportunities that each grid point adds
    distance = needed - centre[:, None]
    value = (1 - rare_share) * _bell(distance / spread)
    if rare_share:
        value += rare_share * _bell((distance + rare_gap) / rare_spread)
    rarity = np.exp(tilt * distance)
    mean_rarity = (value * rarity).sum(axis=1, keepdims=True)
    counts = rng.poisson(volume[:, None] * value * rarity / mean_rarity)
    pvalues = counts * np.exp(pvalue_level)[:, None] * mean_rarity / rarity
    # Units are free. These make every market's conversions alike in number, so that none swamps a score.
    pvalues *= rng.uniform(100, 400) / max(pvalues.sum(), 1e-9)
    unit = _log_uniform(rng, 1, 300)
    outcomes = np.stack([counts, unit * pvalues * np.exp(needed), pvalues], axis=2).cumsum(axis=1)

    whole_day = outcomes.sum(axis=0)
    budget = whole_day[-1, 1] * _log_uniform(rng, 0.005, 0.9)
    # The target lies around the CPA at which the budget would just be spent, so that either may bind.
    cpa_at_budget = budget / max(np.interp(budget, whole_day[:, 1], whole_day[:, 2]), 1e-9)
    table = blank_table(1, steps)[0]
    table[:, Field.BUDGET] = budget
    looseness = rng.normal(0.15, 0.3 + 0.4 * spread * rng.random())
    if rng.random() < 0.25:  # many advertisers set a target that never binds
        looseness += rng.uniform(0, 3)
    table[:, Field.TARGET_CPA] = cpa_at_budget * np.exp(looseness)
    table[:, [Field.OPPORTUNITIES, Field.PRICE_SUM, Field.PVALUE_SUM]] = outcomes[:, -1]
    table[:, OUTCOMES] = np.nan  # nobody has bid here yet
    return table, log_grid + np.log(unit), outcomes


def _traffic_shape(rng: np.random.Generator, steps: int) -> Floats:
    """Volume by step, with a mean of 1: flat, a shopping day in any time zone, or waves."""
    kind = rng.integers(3)
    if kind == 0:
        shape = np.exp(_levels(rng, steps, 0.1))
    elif kind == 1:
        shape = np.roll(shopping_day(steps), rng.integers(steps) * rng.integers(2))
        shape = shape ** rng.uniform(0.4, 1.2) * np.exp(_levels(rng, steps, 0.3))
    else:
        phases = np.outer(np.arange(steps) / steps, [1, 2]) + rng.random(2)
        shape = np.exp(np.sin(2 * np.pi * phases) @ rng.uniform(0, [1.0, 0.5]) + _levels(rng, steps, 0.4))
    return np.asarray(shape / shape.mean())


def _levels(rng: np.random.Generator, steps: int, most: float) -> Floats:
    """A log level over the day: shifts in blocks, a drift and noise, each of a size up to about `most`."""
    shifts, drift, noise = most * rng.random(3) * [1, 1, 0.3]
    blocks = (rng.random(steps) < rng.uniform(1, 12) / steps).cumsum()
    walk = rng.normal(size=steps).cumsum() / np.sqrt(steps)
    return np.asarray(
        shifts * rng.normal(size=steps + 1)[blocks] + drift * walk + noise * rng.normal(size=steps)
    )


def _bell(deviations: Floats) -> Floats:
    density = np.exp(-(deviations**2) / 2)
    return np.asarray(density / density.sum(axis=1, keepdims=True))


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
