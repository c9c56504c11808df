"""Simulated datasets, by the market's name."""

import numpy as np
from tqdm import trange

from segb_training.market.auction import auction_day, draw_advertisers
from segb_training.market.periods import Periods, concatenate


def simulate(market: str, periods: int, steps: int, seed: int) -> Periods:
    rng = np.random.default_rng(seed)
    dense = market == "dense"
    budgets, targets = draw_advertisers(rng, dense)
    days = trange(periods, desc="simulate", disable=None, leave=False)
    return concatenate([auction_day(rng, str(day), budgets, targets, dense, steps) for day in days])
