"""The simulated advertisers' own strategies: feedback rules of mixed skill, as real logs hold."""

import numpy as np

from segb.bidding.records import Field, Floats


class Rivals:
    def __init__(self, rng: np.random.Generator, budgets: Floats, targets: Floats) -> None:
        count = len(budgets)
        self._rng, self._budgets, self._targets = rng, budgets, targets
        timid = rng.random(count) < 0.2
        self._level = np.where(timid, rng.normal(-1.5, 0.3, count), rng.normal(-0.1, 0.3, count))
        steady = ~timid & (rng.random(count) < rng.uniform(0.2, 0.7))
        self._gain = np.where(steady, 0.0, rng.uniform(0.03, 0.2, count))
        self._jitter = rng.uniform(0.02, 0.25, count)
        self._most = rng.uniform(0.1, 1.0, count)  # log(multiplier / target) that each will not pass
        # A few run away at the start of the day, and lift the night's prices until their budgets end.
        self._reckless = rng.random(count) < rng.uniform(0.0, 0.15)

    def multipliers(self, past: Floats, steps: int) -> Floats:
        """The coming step's multipliers, given each earlier step's totals."""
        if step := past.shape[1]:
            cost = past[..., Field.COST]
            even_pace = np.maximum(self._budgets - cost.sum(axis=1), 1e-9) / (steps - step)
            error = np.clip(np.log(cost[:, -1] / even_pace + 0.1), -1, 2)
            paced = np.minimum(self._level - self._gain * error, self._most)
            self._level = np.where(self._reckless, np.minimum(self._level + 0.4, 1.5), paced)
        return np.asarray(self._targets * np.exp(self._rng.normal(self._level, self._jitter)))
