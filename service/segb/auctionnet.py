"""A bundle as a strategy for the AuctionNet benchmark. It runs in the caller's process, with no server."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segb.bidding.decide import decide, noise_seed
from segb.bidding.memory import Memory, recall, remember
from segb.bidding.records import FORECAST, Field, Floats
from segb.errors import SegbError
from segb.runtime.bundle import STARTER, read_bundle
from segb.runtime.onnx_backend import onnx_model

STEPS = 48
TOTALS = [Field.OPPORTUNITIES, Field.WINS, Field.COST, Field.EXPECTED_CONVERSIONS]
TOTALS += [Field.PVALUE_SUM, Field.BID_SUM, Field.PRICE_SUM]


Advertiser = tuple[int, float, float]  # category, budget and CPA: AuctionNet tells a strategy no more


@dataclass
class _Day:
    advertiser: Advertiser
    name: str
    prior: Floats
    records: Floats  # as of its latest step


class SegbStrategy:
    """It has the attributes and methods of AuctionNet's `BaseBiddingStrategy`. The simulator sets `budget`
    and `cpa`, but the offline evaluation does not. Both lower `remaining_budget`, and have no spend cap.

    It remembers each advertiser's earlier days for as long as it lives."""

    def __init__(
        self,
        budget: float = math.nan,
        name: str = "SegbStrategy",
        cpa: float = math.nan,
        category: int = 1,
        model: Path | str = STARTER,
    ) -> None:
        self.budget, self.name, self.cpa, self.category = budget, name, cpa, category
        self._model = onnx_model(read_bundle(Path(model)))
        self._memories = defaultdict[Advertiser, Memory](lambda: Memory.empty(1))
        self._day: _Day | None = None
        self._days_begun = 0
        self.reset()

    def reset(self) -> None:
        self.remaining_budget = self.budget
        self._steps: list[Floats] = []  # the `_step_totals` of each step that has been read
        self._end_day()

    def bidding(
        self,
        timeStepIndex: int,
        pValues: Floats,
        pValueSigmas: Floats,
        historyPValueInfo: Sequence[Floats],
        historyBid: Sequence[Floats],
        historyAuctionResult: Sequence[Floats],
        historyImpressionResult: Sequence[Floats],
        historyLeastWinningCost: Sequence[Floats],
    ) -> Floats:
        """A bid for each of `pValues`. Each history holds an array for each earlier step."""
        if not (self.budget >= 0 and self.cpa > 0) or math.isnan(self.remaining_budget):
            raise SegbError(
                "SegbStrategy needs the advertiser's `budget` and `cpa`, which AuctionNet's offline "
                "evaluation does not set. Pass them to the constructor, or set them and call reset()."
            )
        self._read_new_steps(
            historyPValueInfo,
            historyBid,
            historyAuctionResult,
            historyImpressionResult,
            historyLeastWinningCost,
        )
        pvalues = np.asarray(pValues, np.float64)
        records = self._records(timeStepIndex, pvalues)[None]
        if self._day and timeStepIndex < self._day.records[0, -1, Field.STEP]:
            self._end_day()
        day = self._day = self._day or self._begin_day(records)
        day.records = records
        decisions = decide(records, self._model, [noise_seed(self.name, "", timeStepIndex)], day.prior)
        return np.asarray(decisions.multiplier[0] * pvalues)

    def _begin_day(self, records: Floats) -> _Day:
        self._days_begun += 1
        advertiser, name = (self.category, self.budget, self.cpa), str(self._days_begun)
        return _Day(advertiser, name, recall(self._memories[advertiser], records[:, -1], [name]), records)

    def _end_day(self) -> None:
        """AuctionNet never shows a day's last outcome, so it is remembered as an unclosed period."""
        if day := self._day:
            self._memories[day.advertiser] = remember(self._memories[day.advertiser], day.records, [day.name])
        self._day = None

    def _read_new_steps(self, *histories: Sequence[Floats]) -> None:
        if len(histories[0]) <= len(self._steps):  # one that has not grown may be another day's
            self._steps.clear()
        unread = zip(*(history[len(self._steps) :] for history in histories), strict=True)
        self._steps += [_step_totals(*map(np.asarray, arrays)) for arrays in unread]

    def _records(self, step: int, pvalues: Floats) -> Floats:
        spent = self.budget - self.remaining_budget
        # The money that has gone tells which harness this is.
        by_harness = np.reshape(self._steps, (-1, 2, len(TOTALS)))
        costs = by_harness[..., TOTALS.index(Field.COST)].sum(axis=0)
        steps = by_harness[:, np.abs(costs - spent).argmin()]
        volume, *_, pvalue_sum, bid_sum, _ = steps.T

        records = np.full((len(steps) + 1, len(Field)), np.nan)
        records[:, Field.STEP] = np.arange(step - len(steps), step + 1)
        records[:, [Field.STEPS, Field.BUDGET, Field.TARGET_CPA]] = (
            max(STEPS, step + 1),
            self.budget,
            self.cpa,
        )
        records[:, Field.SOFT_TARGET] = 1  # the benchmark's score is the paper's
        records[:, TOTALS] = np.vstack([np.zeros(len(TOTALS)), steps.cumsum(axis=0)])
        records[-1, Field.COST] = max(spent, 0)
        records[:-1, Field.MULTIPLIER] = bid_sum / np.maximum(pvalue_sum, 1e-300)
        volume, pvalue_sum = np.append(volume, len(pvalues)), np.append(pvalue_sum, pvalues.sum())
        records[:, FORECAST] = np.column_stack([volume, pvalue_sum / np.maximum(volume, 1)])
        return records


def _step_totals(*arrays: Floats) -> Floats:
    """[2, TOTALS]: a step as the offline evaluation means it, and as the simulator does. The first shows
    every win, and puts conversions where the second says what was shown."""
    pvalue_info, bids, auctions, impressions, prices = arrays
    pvalues, (won, _, cost) = pvalue_info.reshape(-1, 2)[:, 0], auctions.reshape(-1, 3).T
    sums = pvalues.sum(), bids.sum(), prices.sum()
    return np.array(
        [
            [len(pvalues), won.sum(), np.dot(cost, shown), np.dot(pvalues, shown), *sums]
            for shown in (won, impressions.reshape(-1, 2)[:, 0])
        ]
    )
