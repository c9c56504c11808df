"""Simulated datasets, by the market's name."""

import numpy as np
from tqdm import trange

from segb_training.data.periods import Periods, concatenate
from segb_training.market.auction import ADVERTISERS, auction_day, draw_advertisers
from segb_training.market.random_market import random_day


def simulate(market: str, periods: int, steps: int, seed: int) -> Periods:
    """`sparse` and `dense` keep their advertisers from day to day. `random` is a new market for every
    campaign and day. `mixed` is that, and beside it an auction among new advertisers each day."""
    rng = np.random.default_rng(seed)
    advertisers = draw_advertisers(rng, market == "dense")
    days = []
    for day in trange(periods, desc="simulate", disable=None, leave=False):
        if market in ("random", "mixed"):
            days.append(random_day(rng, str(day), ADVERTISERS, steps))
        if market == "mixed":
            advertisers = draw_advertisers(rng, dense=False)
        if market != "random":
            days.append(auction_day(rng, str(day), *advertisers, market == "dense", steps))
    return concatenate(days)
