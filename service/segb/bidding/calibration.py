"""How far to trust pvalues, judged by the conversions that have had time to arrive."""

import numpy as np

from segb.bidding.records import Field, Floats

EXPECTED_BIAS = 0.25  # the prior deviation of real over expected conversions
BUDGET_DOUBT = 0.08  # noise assumed before any is seen, as a share of budget / target
LIMITS = (0.25, 4.0)


def calibration(records: Floats) -> Floats:
    """Real conversions for each expected one: 1 without evidence, and shrunk toward 1 while there is little.

    The noise is read from the steps' own residuals and not from a count, since a conversion may be
    measured in any unit, such as revenue.
    """
    request = records[:, -1]
    matured = np.nan_to_num(request[:, Field.MATURED_EXPECTED_CONVERSIONS])
    surplus = records[..., Field.CONVERSIONS] - records[..., Field.MATURED_EXPECTED_CONVERSIONS]
    residuals = np.diff(np.nan_to_num(surplus), axis=1, prepend=0.0)
    noise = (
        (residuals**2).sum(axis=1)
        + (BUDGET_DOUBT * request[:, Field.BUDGET] / request[:, Field.TARGET_CPA]) ** 2
        # Until the first conversion the residuals cannot show its size, so take it for a count.
        + np.where(request[:, Field.CONVERSIONS] == 0, matured, 0.0)
    )
    bias = np.nan_to_num(surplus[:, -1]) * matured / (matured**2 + noise / EXPECTED_BIAS**2 + 1e-300)
    return np.asarray(np.clip(1 + bias, *LIMITS))
