"""The objective."""

import numpy as np

from segb.bidding.records import Floats


def score(conversions: Floats, cost: Floats, target_cpa: Floats | float) -> Floats:
    """Conversions x min(1, (target CPA / real CPA)^2)."""
    allowed = conversions * target_cpa
    within = np.divide(allowed, cost, out=np.ones(np.broadcast(allowed, cost).shape), where=cost > allowed)
    return np.asarray(conversions * within**2)
