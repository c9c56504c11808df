"""The objective."""

import numpy as np

from segb.bidding.records import Floats

SOFT_PENALTY = 2.0  # the paper's


def score(
    conversions: Floats, cost: Floats, target_cpa: Floats | float, penalty: Floats | float = SOFT_PENALTY
) -> Floats:
    """Conversions x min(1, (target CPA / real CPA)^penalty)."""
    allowed = conversions * target_cpa
    within = np.divide(allowed, cost, out=np.ones(np.broadcast(allowed, cost).shape), where=cost > allowed)
    return np.asarray(conversions * within**penalty)
