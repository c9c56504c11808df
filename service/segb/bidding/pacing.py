"""The pacing controller: the fallback, and the baseline that a model has to beat."""

import numpy as np

from segb.bidding.features import Observation
from segb.bidding.records import Floats
from segb.bidding.timeline import TYPICAL_SHADING

RATE_GAIN = 0.3  # log multiplier for each log of error in the spend rate, at the period's start
MAX_RATE_ERROR = (-1.5, 3.0)
# The same for budget left over time left. That error accumulates, so it mends a wrong idea of what was bid.
# It also grows faster as time runs out, so its gain falls from the period's start to its end.
PACE_GAINS = (1.0, 0.2)
ENDGAME = (0.375, 0.125)  # the time left, from where it begins to where it is in full force


def pace(observation: Observation) -> Floats:
    """log(multiplier / target) that spends the rest of the budget evenly, unless the target forbids it."""
    feature = observation.feature
    gone = 1 - feature("time_left")
    shading = np.where(feature("shading_all") > 0, feature("shading_all"), np.log(TYPICAL_SHADING))
    # The nearer prices lie to the bid, the more spend moves with it, and the less a correction needs.
    rate_gain = RATE_GAIN + gone * (1 - np.exp(-shading) - RATE_GAIN)
    rate_error = np.clip(feature("overspend_all"), *MAX_RATE_ERROR) * feature("bidding_all")
    pace_gain = np.interp(gone, (0, 1), PACE_GAINS)
    # Until the endgame, rich traffic may take more than its share. Then bids follow prices, not pvalues.
    endgame = np.interp(-feature("time_left"), np.negative(ENDGAME), (0, 1))
    for_budget = (
        feature("multiplier_all")
        - rate_gain * rate_error
        + pace_gain * np.clip(feature("pace"), -1, 1)
        - endgame * np.clip(feature("pvalue_shift_all"), -1, 1)
    )

    # The CPA at which the rest of the budget would bring the whole period to its target.
    slack = np.sinh(feature("slack_left")) / 5
    allowed_cpa = -np.log(np.clip(1 - slack, 0.1, 1.5))
    for_target = np.where(feature("budget_left") < 1, allowed_cpa + shading, np.inf)
    return np.asarray(np.minimum(for_budget, for_target))
