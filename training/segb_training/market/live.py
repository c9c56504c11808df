"""A bidder in the auction itself, where the rivals react to it: in each seat in turn, or in all at once."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from segb.bidding.records import Field, Floats
from segb_training.data.periods import Indices, Landscapes, Periods
from segb_training.market.auction import (
    ADVERTISERS,
    GRID,
    LEAST_BUDGET,
    SAMPLED,
    Traffic,
    blank_day,
    draw_advertisers,
    landscape,
    run_auctions,
)
from segb_training.market.campaigns import Memories
from segb_training.market.replay import Bidder, Replay, replay
from segb_training.market.rivals import Rivals


class LiveDay:
    """One copy of a day for each seat. All copies have the same traffic and the same rivals with the same
    luck, whoever bids, so two bidders' results pair up."""

    def __init__(self, seed: int, budgets: Floats, targets: Floats, dense: bool, steps: int) -> None:
        rng = np.random.default_rng([seed, 1])
        traffic = Traffic(rng, dense, steps)
        self._pvalues = [traffic.pvalues(rng, step) for step in range(steps)]
        self._weights = traffic.volume / SAMPLED
        self._seed, self._budgets, self._targets = seed, budgets, targets
        self.periods = blank_day(f"live-{seed}", budgets, targets, steps).with_soft_target(True)
        self.periods.table[..., Field.OPPORTUNITIES] = traffic.volume
        self.periods.table[..., Field.PVALUE_SUM] = self._weights * np.sum(self._pvalues, axis=2).T

    def play(self, bidder: Bidder) -> tuple[Replay, Floats]:
        """The bidder's day in each seat; and every advertiser's multipliers, [seats, advertisers, steps]."""
        steps = self.periods.steps
        tables = np.repeat(self.periods.table[None], ADVERTISERS, axis=0)
        rivals = [
            Rivals(np.random.default_rng([self._seed, 2]), self._budgets, self._targets) for _ in tables
        ]

        def market(step: int, own_multipliers: Floats) -> tuple[Floats, Floats]:
            outcomes, price_sums = np.empty((ADVERTISERS, 3)), np.empty(ADVERTISERS)
            for seat, table in enumerate(tables):
                remaining = self._budgets - table[..., Field.COST].sum(axis=1)
                multipliers = rivals[seat].multipliers(table[:, :step], steps) * (remaining >= LEAST_BUDGET)
                multipliers[seat] = own_multipliers[seat]
                won, prices = run_auctions(multipliers, self._pvalues[step])
                won *= self._weights[step]
                table[:, step, Field.MULTIPLIER] = multipliers
                table[:, step, Field.COST] = np.minimum(won[:, 1], np.maximum(remaining, 0))
                outcomes[seat], price_sums[seat] = won[seat], self._weights[step] * prices.sum()
            return outcomes, price_sums

        return replay(self.periods, bidder, market=market), tables[..., Field.MULTIPLIER]


def self_play(
    rng: np.random.Generator, bidder: Bidder, days: int, steps: int
) -> Iterator[tuple[Periods, Replay]]:
    """Days of a sparse auction in which every seat is on `bidder`, and remembers. Each day's periods hold
    what was won, and the landscapes that the other seats made."""
    advertisers, memories = draw_advertisers(rng, dense=False), Memories()
    for number in range(days):
        yield _self_play_day(rng, bidder, blank_day(str(number), *advertisers, steps), memories)


def _self_play_day(
    rng: np.random.Generator, bidder: Bidder, day: Periods, memories: Memories
) -> tuple[Periods, Replay]:
    traffic, targets = Traffic(rng, False, day.steps), day.table[:, 0, Field.TARGET_CPA]
    pvalues, weights = [traffic.pvalues(rng, step) for step in range(day.steps)], traffic.volume / SAMPLED
    day.table[..., Field.OPPORTUNITIES] = traffic.volume
    day.table[..., Field.PVALUE_SUM] = weights * np.sum(pvalues, axis=2).T
    outcomes, runs = np.zeros((ADVERTISERS, day.steps, len(GRID), 3), np.float32), list[Replay]()

    def play(rows: Indices, turn: Periods) -> Floats:
        def market(step: int, multipliers: Floats) -> tuple[Floats, Floats]:
            won, prices = run_auctions(multipliers, pvalues[step][rows])
            outcomes[:, step] = weights[step] * landscape(pvalues[step], prices, targets)
            return weights[step] * won, np.full(ADVERTISERS, weights[step] * prices.sum())

        runs.append(Replay.join([run := replay(turn, bidder, market=market)], rows))
        return run.histories

    memories.live_through(day, play)
    played = replace(
        day, table=runs[0].table, landscapes=Landscapes(np.log(targets)[:, None] + GRID, outcomes)
    )
    played.table[..., Field.CONVERSIONS] = rng.poisson(played.table[..., Field.EXPECTED_CONVERSIONS])
    return played, runs[0]
