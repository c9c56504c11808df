"""A bundle as a strategy for the AuctionNet benchmark. It runs in the caller's process, with no server."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from segb.bidding.decide import decide, noise_seed
from segb.bidding.records import FORECAST, Field, Floats
from segb.runtime.bundle import STARTER, read_bundle
from segb.runtime.onnx_backend import onnx_model

STEPS = 48
TOTALS = [Field.OPPORTUNITIES, Field.WINS, Field.COST, Field.EXPECTED_CONVERSIONS]
TOTALS += [Field.PVALUE_SUM, Field.BID_SUM, Field.PRICE_SUM]


class SegbStrategy:
    """It has the attributes and methods of AuctionNet's `BaseBiddingStrategy`, whose harness sets `budget`
    and `cpa`, and lowers `remaining_budget`. That harness has no spend cap, so none applies."""

    def __init__(
        self,
        budget: float = 100,
        name: str = "SegbStrategy",
        cpa: float = 2,
        category: int = 1,
        model: Path | str = STARTER,
    ) -> None:
        self.budget, self.remaining_budget = budget, budget
        self.name, self.cpa, self.category = name, cpa, category
        self._model = onnx_model(read_bundle(Path(model)))

    def reset(self) -> None:
        self.remaining_budget = self.budget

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
        pvalues = np.asarray(pValues, np.float64)
        earlier = zip(
            historyPValueInfo,
            historyBid,
            historyAuctionResult,
            historyImpressionResult,
            historyLeastWinningCost,
            strict=True,
        )
        records = self._records(timeStepIndex, pvalues, [tuple(map(np.asarray, step)) for step in earlier])
        decisions = decide(records[None], self._model, [noise_seed(self.name, "", timeStepIndex)])
        return np.asarray(decisions.multiplier[0] * pvalues)

    def _records(self, step: int, pvalues: Floats, earlier: Sequence[tuple[Floats, ...]]) -> Floats:
        spent = self.budget - self.remaining_budget
        # The offline harness shows every win, and puts conversions where the full one says what was shown.
        # The money that has gone tells the two apart.
        by_reading = [
            np.array([_step_totals(*arrays, all_shown=all_shown) for arrays in earlier]).reshape(
                -1, len(TOTALS)
            )
            for all_shown in (True, False)
        ]
        steps = min(by_reading, key=lambda totals: abs(totals[:, TOTALS.index(Field.COST)].sum() - spent))
        volume, *_, pvalue_sum, bid_sum, _ = steps.T

        records = np.full((len(steps) + 1, len(Field)), np.nan)
        records[:, Field.STEP] = np.arange(step - len(steps), step + 1)
        records[:, [Field.STEPS, Field.BUDGET, Field.TARGET_CPA]] = (
            max(STEPS, step + 1),
            self.budget,
            self.cpa,
        )
        records[:, TOTALS] = np.vstack([np.zeros(len(TOTALS)), steps.cumsum(axis=0)])
        records[-1, Field.COST] = max(spent, 0)
        records[:-1, Field.MULTIPLIER] = bid_sum / np.maximum(pvalue_sum, 1e-300)
        volume, pvalue_sum = np.append(volume, len(pvalues)), np.append(pvalue_sum, pvalues.sum())
        records[:, FORECAST] = np.column_stack([volume, pvalue_sum / np.maximum(volume, 1)])
        return records


def _step_totals(*arrays: Floats, all_shown: bool) -> list[float]:
    pvalue_info, bids, auctions, impressions, prices = arrays
    pvalues, (won, _, cost) = pvalue_info.reshape(-1, 2)[:, 0], auctions.reshape(-1, 3).T
    shown = won if all_shown else impressions.reshape(-1, 2)[:, 0]
    return [
        len(pvalues),
        won.sum(),
        np.dot(cost, shown),
        np.dot(pvalues, shown),
        pvalues.sum(),
        bids.sum(),
        prices.sum(),
    ]
