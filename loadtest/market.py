"""A little second-price market: a campaign's totals follow the multipliers that it is served."""

import math
import random
from typing import Any

STEPS = 48
REQUESTS_A_DAY = STEPS + 1  # the last one closes the period


class CampaignDay:
    """Prices are uniform between 0 and `top_price` for each unit of pvalue."""

    def __init__(self, campaign_id: str, period_id: str, seed: int, steps: int = STEPS) -> None:
        self._random = random.Random(seed)
        self._ids = {"campaign_id": campaign_id, "period_id": period_id}
        self.target_cpa = self._random.uniform(50, 150)
        self.budget = self.target_cpa * self._random.uniform(20, 60)
        self._top_price = self.target_cpa * self._random.uniform(4, 10)
        self._mean_pvalue = self._random.uniform(4e-4, 8e-4)
        self.step, self.steps = 0, steps
        self.totals = dict.fromkeys(
            ("opportunities", "wins", "cost", "expected_conversions", "pvalue_sum", "bid_sum", "price_sum"),
            0.0,
        )

    def request(self) -> dict[str, Any]:
        return {
            **self._ids,
            "step": self.step,
            "steps": self.steps,
            "budget": self.budget,
            "target_cpa": self.target_cpa,
            "totals": dict(self.totals),
            "forecast": {"opportunities": self._usual_traffic(), "mean_pvalue": self._mean_pvalue},
        }

    def play(self, multiplier: float, spend_cap: float) -> None:
        """Run the step's auctions."""
        opportunities = self._usual_traffic() * self._random.uniform(0.8, 1.2)
        pvalue_sum = opportunities * self._mean_pvalue
        win_rate = min(multiplier / self._top_price, 1.0)
        cost = pvalue_sum * win_rate**2 * self._top_price / 2
        kept = spend_cap / cost if cost > spend_cap else 1.0
        gained = {
            "opportunities": opportunities,
            "wins": opportunities * win_rate * kept,
            "cost": cost * kept,
            "expected_conversions": pvalue_sum * win_rate * kept,
            "pvalue_sum": pvalue_sum,
            "bid_sum": pvalue_sum * multiplier,
            "price_sum": pvalue_sum * self._top_price / 2,
        }
        self.totals = {name: total + gained[name] for name, total in self.totals.items()}
        self.step += 1

    def _usual_traffic(self) -> float:
        return 480_000 / self.steps * (1 - 0.6 * math.cos(2 * math.pi * self.step / self.steps))
