"""The pacing controller: the fallback, and the baseline that a model has to beat."""

import numpy as np

from segb.bidding.features import Observation
from segb.bidding.records import Floats
from segb.bidding.timeline import TYPICAL_SHADING

GAIN = 0.15  # log multiplier for each log of spend error
MAX_ERROR = 1.5
MEMORY = 0.5  # the weight of the whole period, against the last few steps


def pace(observation: Observation) -> Floats:
    """log(multiplier / target) that spends the rest of the budget evenly, unless the target forbids it."""
    feature = observation.feature

    def correction(window: str) -> Floats:
        error = np.clip(feature(f"overspend_{window}"), -MAX_ERROR, 2 * MAX_ERROR)
        return feature(f"multiplier_{window}") - GAIN * error * feature(f"bidding_{window}")

    for_budget = MEMORY * correction("all") + (1 - MEMORY) * correction("recent")

    # The CPA at which the rest of the budget would bring the whole period to its target.
    slack = np.sinh(feature("slack_left")) / 5
    allowed_cpa = -np.log(np.clip(1 - slack, 0.1, 1.5))
    shading = np.where(feature("shading_all") > 0, feature("shading_all"), np.log(TYPICAL_SHADING))
    for_target = np.where(feature("budget_left") < 1, allowed_cpa + shading, np.inf)
    return np.minimum(for_budget, for_target)
