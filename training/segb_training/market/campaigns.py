"""Campaigns that run for many periods, each of which begins with the memory of those before."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from segb.bidding.memory import Memory, recall, remember
from segb.bidding.prior import no_priors
from segb.bidding.records import Floats
from segb_training.data.dataset import Dataset, sorted_naturally
from segb_training.data.periods import Indices, Periods
from segb_training.market.bidders import controller_bidder
from segb_training.market.engine import Engine
from segb_training.market.replay import Bidder, Replay, replay


class Memories:
    """By campaign, as a server keeps them."""

    def __init__(self) -> None:
        self._by_campaign: dict[str, Memory] = {}

    def live_through(self, periods: Periods, play: Callable[[Indices, Periods], Floats]) -> Floats:
        """`play` gets the rows of each turn and their periods, with their priors, and gives their closed
        histories. Returns all the priors."""
        priors, nothing = no_priors(len(periods)), Memory.empty(1)
        for rows in turns(periods):
            turn = periods.take(rows)
            campaigns, names = turn.campaign_ids.tolist(), turn.period_ids.tolist()
            memory = Memory.join([self._by_campaign.get(campaign, nothing) for campaign in campaigns])
            priors[rows] = recall(memory, turn.table[:, 0], names)
            memory = remember(memory, play(rows, replace(turn, priors=priors[rows])), names)
            self._by_campaign.update(zip(campaigns, memory.apart(), strict=True))
        return priors

    def replay(
        self, periods: Periods, bidder: Bidder, engine: Engine | None = None, *, closes: bool = False
    ) -> tuple[Replay, Floats]:
        """Each campaign's periods in their order. Also returns their priors. A bidder that keeps a memory
        of its own needs the `closes`."""
        engines, runs, played = engine or Engine.reliable(periods), list[Replay](), list[Indices]()

        def play(rows: Indices, turn: Periods) -> Floats:
            runs.append(replay(turn, bidder, engines.take(rows)))
            played.append(rows)
            if closes:
                bidder(
                    runs[-1].histories,
                    list(zip(turn.campaign_ids.tolist(), turn.period_ids.tolist(), strict=True)),
                    turn.known,
                )
            return runs[-1].histories

        priors = self.live_through(periods, play)
        return Replay.join(runs, np.concatenate(played)), priors


def with_memory(dataset: Dataset, warm_up: Dataset | None = None) -> Dataset:
    """Each period with the prior that it would have had under the controller."""
    memories = Memories()
    for group in warm_up.groups if warm_up else ():
        memories.replay(group, controller_bidder)
    return dataset.map(lambda group: replace(group, priors=memories.replay(group, controller_bidder)[1]))


def in_order(periods: Periods) -> tuple[Indices, Indices]:
    """The rows by campaign and then by period, and each one's place among its campaign's."""
    rank = {name: place for place, name in enumerate(sorted_naturally(periods.period_ids))}
    rows = np.lexsort((np.array([rank[name] for name in periods.period_ids.tolist()]), periods.campaign_ids))
    _, first, campaign = np.unique(periods.campaign_ids[rows], return_index=True, return_inverse=True)
    return rows, np.arange(len(rows)) - first[campaign]


def turns(periods: Periods) -> Iterator[Indices]:
    """The rows of every campaign's first period, then of every second, and so on."""
    rows, place = in_order(periods)
    for turn in range(place.max() + 1):
        yield rows[place == turn]
