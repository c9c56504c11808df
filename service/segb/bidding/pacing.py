"""The pacing controller: the fallback, and the baseline that a model has to beat."""

import numpy as np

from segb.bidding.features import Observation
from segb.bidding.records import Floats
from segb.bidding.timeline import TYPICAL_SHADING

RATE_GAIN = 0.3  # log multiplier for each log of error in the spend rate
MAX_RATE_ERROR = (-1.5, 3.0)
# The same for budget left over time left. That error accumulates, so it mends a wrong idea of what was bid.
PACE_GAIN = 1.0


def pace(observation: Observation) -> Floats:
    """log(multiplier / target) that spends the rest of the budget evenly, unless the target forbids it."""
    feature = observation.feature
    rate_error = np.clip(feature("overspend_all"), *MAX_RATE_ERROR) * feature("bidding_all")
    for_budget = (
        feature("multiplier_all") - RATE_GAIN * rate_error + PACE_GAIN * np.clip(feature("pace"), -1, 1)
    )

    # The CPA at which the rest of the budget would bring the whole period to its target.
    slack = np.sinh(feature("slack_left")) / 5
    allowed_cpa = -np.log(np.clip(1 - slack, 0.1, 1.5))
    shading = np.where(feature("shading_all") > 0, feature("shading_all"), np.log(TYPICAL_SHADING))
    for_target = np.where(feature("budget_left") < 1, allowed_cpa + shading, np.inf)
    return np.minimum(for_budget, for_target)
