"""How far two runs of a model are apart."""

import numpy as np

from segb.bidding.features import Singles

# On the multiplier, as a share of fp32's on the CPU, at the 99th percentile.
ALLOWED_GAP = {"fp32": 0.001, "int8": 0.01}


def multiplier_gap(actions: Singles, reference: Singles, percentile: float = 99) -> float:
    """The relative gap between the multipliers of two sets of actions. It is NaN if any action is."""
    gaps = np.abs(np.expm1(actions.astype(np.float64) - reference))
    return float(np.percentile(gaps, percentile, method="higher"))
