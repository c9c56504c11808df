"""The pacing controller: the fallback, and the reference that a model corrects."""

import numpy as np

from segb.bidding.curve import Curve
from segb.bidding.records import Floats

STEP_SHARE = 0.8  # of the way from the last tick's multiplier to the curve's, since each tick is noisy


def pace(curve: Curve, for_budget: Floats, for_target: Floats, last: Floats) -> Floats:
    """The log of the highest multiplier that keeps both limits. `last` is NaN where there was none."""
    wanted = np.where(curve.traffic > 0, np.minimum(for_budget, for_target), curve.anchor)
    return np.where(np.isnan(last), wanted, last + STEP_SHARE * (wanted - last))
