"""Varied histories that need no dataset: the pacing controller's, with noise, in toy markets."""

import numpy as np

from segb.bidding.decide import fall_back
from segb.bidding.records import TOTALS, Field, Floats, stack

STEPS = 48


def sample_histories(count: int) -> Floats:
    """Records of `count` campaigns, spread evenly over the steps of a period. They are the same each time."""
    random = np.random.default_rng(0)

    def between(low: float, high: float) -> Floats:
        return np.exp(random.uniform(np.log(low), np.log(high), count))

    volume, pvalue, target = between(300, 100_000), between(3e-4, 0.03), between(5, 150)
    price = target * between(1, 5)  # of an expected conversion, at which half the auctions are won
    request = np.full((count, len(Field)), np.nan)
    request[:, Field.STEPS], request[:, Field.TARGET_CPA] = STEPS, target
    request[:, Field.BUDGET] = STEPS * volume * pvalue * target * between(0.01, 0.3)
    request[:, Field.OPPORTUNITIES : Field.PVALUE_SUM + 1] = request[:, Field.SOFT_TARGET] = 0
    records = np.empty((count, STEPS, len(Field)))
    for step in range(STEPS):
        request[:, Field.STEP] = step
        records[:, step] = request
        multiplier = fall_back(records[:, : step + 1], "sample").multiplier * between(0.8, 1.25)
        records[:, step, Field.MULTIPLIER] = multiplier
        opportunities = np.ceil(volume * between(0.5, 2))
        wins = np.floor(opportunities * multiplier**2 / (multiplier**2 + (price * between(0.7, 1.4)) ** 2))
        outcomes = np.zeros_like(request)
        outcomes[:, Field.OPPORTUNITIES] = opportunities
        outcomes[:, Field.WINS] = wins
        outcomes[:, Field.COST] = 0.7 * multiplier * wins * pvalue
        outcomes[:, Field.EXPECTED_CONVERSIONS] = wins * pvalue
        outcomes[:, Field.PVALUE_SUM] = opportunities * pvalue
        request[:, TOTALS] += outcomes[:, TOTALS]
    return stack([history[: 1 + row * STEPS // count] for row, history in enumerate(records)])
