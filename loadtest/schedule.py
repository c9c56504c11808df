"""When each request is due, whatever became of the ones before it."""

import math
from dataclasses import dataclass

from loadtest.market import REQUESTS_A_DAY

MAX_CAMPAIGNS = 500  # a longer run plays more days
STEP_SECONDS = 0.2  # a high rate gets more campaigns, so that none has to wait for its last answer


@dataclass(frozen=True)
class Schedule:
    """Campaigns take turns at an even rate. The duration is rounded up so that each plays whole days."""

    rate: float
    campaigns: int
    days: int

    @classmethod
    def lasting(cls, seconds: float, rate: float) -> "Schedule":
        campaign_days = math.ceil(rate * seconds / REQUESTS_A_DAY)
        days = math.ceil(campaign_days / max(MAX_CAMPAIGNS, rate * STEP_SECONDS))
        return cls(rate, math.ceil(campaign_days / days), days)

    @property
    def requests(self) -> int:
        return self.campaigns * self.days * REQUESTS_A_DAY

    @property
    def seconds(self) -> float:
        return self.requests / self.rate

    def due(self, campaign: int, day: int, step: int) -> float:
        """Seconds from the start."""
        return ((day * REQUESTS_A_DAY + step) * self.campaigns + campaign) / self.rate
