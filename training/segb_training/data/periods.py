"""Campaign periods as arrays: what was logged, and what other multipliers would have won."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from segb.bidding.prior import no_priors
from segb.bidding.records import Field, Flags, Floats

Indices = NDArray[np.intp]
OUTCOMES = slice(Field.WINS, Field.EXPECTED_CONVERSIONS + 1)  # wins, cost, expected conversions


@dataclass(frozen=True)
class Landscapes:
    log_grid: Floats  # [periods, points], rising; a short grid repeats its last point
    outcomes: NDArray[np.float32]  # [periods, steps, points, OUTCOMES]

    def at(self, step: int, multipliers: Floats) -> Floats:
        """Outcomes of `multipliers` [periods, candidates]: linear in log multiplier, flat beyond the grid."""
        return interpolate(self.log_grid, self.outcomes[:, step], multipliers)


def interpolate(log_grid: Floats, curves: NDArray[np.floating], multipliers: Floats) -> Floats:
    wanted = np.log(np.maximum(multipliers, 1e-300))
    rows = np.arange(len(log_grid))[:, None]
    below = np.maximum((log_grid[:, None] <= wanted[..., None]).sum(axis=2) - 1, 0)
    above = np.minimum(below + 1, log_grid.shape[1] - 1)
    width = np.maximum(log_grid[rows, above] - log_grid[rows, below], 1e-12)
    share = np.clip((wanted - log_grid[rows, below]) / width, 0, 1)[..., None]
    mixed = (1 - share) * curves[rows, below] + share * curves[rows, above]
    return np.asarray(mixed * (multipliers > 0)[..., None])


@dataclass(frozen=True)
class Periods:
    """Campaign periods that have the same number of steps."""

    campaign_ids: NDArray[np.str_]
    period_ids: NDArray[np.str_]
    table: Floats  # [periods, steps, Field], with the totals of each step alone
    logged_steps: Indices  # less than `steps` where the log was cut short
    landscapes: Landscapes | None
    wins_only: bool = False  # the log lacks the prices of lost auctions, so landscapes end at the logged bids
    sent: Floats | None = (
        None  # [periods, steps, Field]: a request's totals and forecast, where the log has them
    )
    priors: Floats | None = None  # [periods, PRIOR_SIZE]: what each knew from its campaign's earlier periods

    def __len__(self) -> int:
        return len(self.table)

    @property
    def steps(self) -> int:
        return int(self.table.shape[1])

    @property
    def market(self) -> Landscapes:
        if self.landscapes is None:
            raise ValueError("These periods have no landscapes.")
        return self.landscapes

    @property
    def known(self) -> Floats:
        return no_priors(len(self)) if self.priors is None else self.priors

    def with_soft_target(self, soft: Flags | bool) -> Self:
        table = self.table.copy()
        table[..., Field.SOFT_TARGET] = np.reshape(soft, (-1, 1))
        return replace(self, table=table)

    def take(self, rows: Indices) -> "Periods":
        market = self.landscapes and Landscapes(self.market.log_grid[rows], self.market.outcomes[rows])
        return Periods(
            self.campaign_ids[rows],
            self.period_ids[rows],
            self.table[rows],
            self.logged_steps[rows],
            market,
            self.wins_only,
            None if self.sent is None else self.sent[rows],
            None if self.priors is None else self.priors[rows],
        )

    def scaled(self, field: Field, factor: Floats | float) -> Self:
        """A copy with one field multiplied; `factor` broadcasts against [periods, steps]."""
        table = self.table.copy()
        table[..., field] *= factor
        return replace(self, table=table)


def blank_table(periods: int, steps: int) -> Floats:
    table = np.full((periods, steps, len(Field)), np.nan)
    table[..., Field.STEP] = np.arange(steps)
    table[..., Field.STEPS], table[..., Field.SOFT_TARGET] = steps, 0
    return table


def concatenate(parts: Sequence[Periods]) -> Periods:
    """Join periods whose landscapes have the same shape."""
    return Periods(
        np.concatenate([part.campaign_ids for part in parts]),
        np.concatenate([part.period_ids for part in parts]),
        np.concatenate([part.table for part in parts]),
        np.concatenate([part.logged_steps for part in parts]),
        Landscapes(
            np.concatenate([part.market.log_grid for part in parts]),
            np.concatenate([part.market.outcomes for part in parts]),
        ),
        priors=None if parts[0].priors is None else np.concatenate([part.known for part in parts]),
    )
