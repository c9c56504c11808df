"""The states and logs that a baseline may learn from. Tuning chooses, so that none is held to a poor one."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from segb.bidding.features import FEATURES, Observation
from segb.bidding.records import Field, Float32Array, Floats
from segb.bidding.timeline import TICKS, Timeline, Total
from segb_training.data import auctionnet_features
from segb_training.data.dataset import Dataset
from segb_training.data.periods import OUTCOMES, Periods
from segb_training.market.engine import Engine
from segb_training.models.critic import SEEN
from segb_training.stages.episodes import Episodes, closed_histories, logged_episodes

AUCTIONNET_STATE = (*auctionnet_features.FEATURES, "log_budget", "log_target")


@dataclass(frozen=True)
class View:
    """Every view's first feature is the time left. Actions and rewards are SEGB's in all of them."""

    columns: tuple[int, ...] | None  # of SEGB's state; None for AuctionNet's
    varied: bool = False  # with the copies under other budgets and targets that SEGB's critic gets

    @property
    def size(self) -> int:
        return len(self.columns or AUCTIONNET_STATE)

    def episodes(self, logs: Dataset, copies: int, seed: int) -> Episodes:
        episodes = logged_episodes(logs, copies * self.varied, seed, relabel=self.varied)
        if self.columns:
            return replace(episodes, states=episodes.states[..., self.columns])
        states = np.concatenate([auctionnet_states(_as_logged(group)) for group in logs.groups])
        return replace(episodes, states=torch.as_tensor(states))

    def states(self, records: Floats, observation: Observation) -> Float32Array:
        if self.columns:
            return np.ascontiguousarray(observation.states[..., self.columns])
        return auctionnet_states(records)[:, -observation.states.shape[1] :]


VIEWS = {
    "auctionnet": View(None),
    "segb": View(tuple(range(len(FEATURES)))),
    "segb-varied": View(tuple(range(len(FEATURES))), varied=True),
    # The critic's state lacks the campaign's own bids, which an imitator would otherwise learn to repeat.
    "critic": View(tuple(SEEN), varied=True),
    "critic-as-logged": View(tuple(SEEN)),
}


@np.errstate(all="ignore")  # a budget may be 0
def auctionnet_states(records: Floats) -> Float32Array:
    """AUCTIONNET_STATE at the request and at the TICKS ticks before it. Expected conversions stand in for
    counted ones, which replay lacks. The last two features tell what the action is measured against."""
    timeline = Timeline(records, np.arange(TICKS, -1.0, -1))
    totals, request = timeline.totals, records[:, -1:]
    kinds = [
        Total.OPPORTUNITIES,
        Total.BID_SUM,
        Total.PRICE_SUM,
        Total.PVALUE_SUM,
        Total.EXPECTED_CONVERSIONS,
        Total.WINS,
    ]
    features = auctionnet_features.state_features(
        last_step=np.diff(totals, axis=1, prepend=totals[:, :1])[..., kinds],
        time_left=1 - totals[..., Total.TIME],
        budget_left=1 - totals[..., Total.COST] / request[..., Field.BUDGET],
        pvalue=timeline.forecast[..., 1],
        volume=timeline.forecast[..., 0] / TICKS,
    )
    columns = [*features.values(), np.log(request[..., Field.BUDGET]), np.log(request[..., Field.TARGET_CPA])]
    return np.asarray(np.nan_to_num(np.stack(np.broadcast_arrays(*columns), axis=2)), dtype=np.float32)


def _as_logged(periods: Periods) -> Floats:
    table = periods.table.copy()
    table[..., OUTCOMES] = np.nan_to_num(table[..., OUTCOMES])
    return closed_histories(periods, table, Engine.as_logged(periods))
