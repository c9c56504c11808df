"""Shapes of traffic over a day."""

import numpy as np

from segb.bidding.records import Floats

# Relative volume at each even hour of a shopping day, midnight to midnight.
SHOPPING_DAY = (8.0, 2.2, 1.8, 7.5, 17.0, 18.0, 12.5, 10.8, 11.0, 9.3, 12.0, 14.0, 11.0)


def shopping_day(steps: int) -> Floats:
    """Each step's share of the day's volume."""
    volume = np.interp((np.arange(steps) + 0.5) / steps, np.linspace(0, 1, len(SHOPPING_DAY)), SHOPPING_DAY)
    return np.asarray(volume / volume.sum())


def block_factors(rng: np.random.Generator, count: int, steps: int, blocks: int, swing: float) -> Floats:
    """[count, steps]: levels drawn from 1 +- `swing` that each hold for one of `blocks` parts of the day."""
    return rng.uniform(1 - swing, 1 + swing, (count, blocks))[:, np.arange(steps) * blocks // steps]
