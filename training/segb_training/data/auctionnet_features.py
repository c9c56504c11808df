"""AuctionNet's 16 state features, action and reward."""

import duckdb
import numpy as np

from segb.bidding.records import Floats

AUCTIONNET_STEPS = 48
# A step's totals, in the order that `state_features` takes them.
STEP_TOTALS = ("opportunities", "bid_sum", "price_sum", "pvalue_sum", "conversions", "wins")


@np.errstate(all="ignore")  # a step without traffic has no means
def state_features(
    last_step: Floats, time_left: Floats, budget_left: Floats, pvalue: Floats, volume: Floats
) -> dict[str, Floats]:
    """AuctionNet's state at each step, in its order. Its means are means of the earlier steps' means, and
    a mean over no known values is 0.

    `last_step` [periods, steps, STEP_TOTALS] holds the totals of the step before, and zeros at the first.
    The others are [periods, steps]; `pvalue` and `volume` are those of the step itself.
    """
    means = last_step[..., 1:] / last_step[..., :1]
    sums, counts = np.nan_to_num(means, posinf=0).cumsum(axis=1), np.isfinite(means).cumsum(axis=1)
    all_past = dict(zip(STEP_TOTALS[1:], np.moveaxis(sums / counts, 2, 0), strict=True))
    last_3 = dict(zip(STEP_TOTALS[1:], np.moveaxis(_last_3(sums) / _last_3(counts), 2, 0), strict=True))
    past_volume = last_step[..., 0].cumsum(axis=1)
    features = {
        "time_left": time_left,
        "budget_left": budget_left,
        "bid_all": all_past["bid_sum"],
        "bid_last_3": last_3["bid_sum"],
        "price_all": all_past["price_sum"],
        "pvalue_all": all_past["pvalue_sum"],
        "conversion_rate_all": all_past["conversions"],
        "win_rate_all": all_past["wins"],
        "price_last_3": last_3["price_sum"],
        "pvalue_last_3": last_3["pvalue_sum"],
        "conversion_rate_last_3": last_3["conversions"],
        "win_rate_last_3": last_3["wins"],
        "pvalue": pvalue,
        "volume": volume,
        "volume_last_3": _last_3(past_volume),
        "volume_all": past_volume,
    }
    return {name: np.nan_to_num(values) for name, values in features.items()}


def _last_3(running: Floats) -> Floats:
    return np.asarray(running - running[:, np.maximum(np.arange(running.shape[1]) - 3, 0)])


FEATURES = tuple(state_features(np.zeros((0, 1, len(STEP_TOTALS))), *np.zeros((4, 0, 1))))


def auctionnet_features(steps: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """One row for each step with traffic: its key, `FEATURES`, `action`, `reward`, `reward_continuous`."""
    if "steps" not in steps.columns:
        steps = steps.project(f"*, {AUCTIONNET_STEPS} AS steps")
    key = "campaign_id, period_id, step"
    in_period = "OVER (PARTITION BY campaign_id, period_id ORDER BY step)"
    rows = steps.filter("opportunities > 0").project(f"*, row_number() {in_period} - 1 AS place").order(key)
    inputs = [
        *(f"lag({name}, 1, 0) {in_period}" for name in STEP_TOTALS),
        "1 - step / steps",
        f"if(budget > 0, 1 - (coalesce(sum(cost) {in_period}, 0) - coalesce(cost, 0)) / budget, 0)",
        "pvalue_sum / opportunities",
        "opportunities",
    ]
    selected = ", ".join(f"coalesce(({sql})::DOUBLE, 'nan') AS input_{at}" for at, sql in enumerate(inputs))
    _, _, _, place, *columns = rows.project(f"{key}, place, {selected}").order(key).fetchnumpy().values()
    period = np.cumsum(place == 0) - 1
    table = np.zeros((np.count_nonzero(place == 0), place.max(initial=0) + 1, len(inputs)))
    table[period, place] = np.transpose(columns)
    totals, of_the_step = np.split(table, [len(STEP_TOTALS)], axis=2)
    features = state_features(totals, *np.moveaxis(of_the_step, 2, 0))
    states = {name: values[period, place] for name, values in features.items()}  # noqa: F841 - read by SQL
    joined = rows.query(
        "traffic",
        f"""SELECT {key}, states.*,
            multiplier AS action, conversions AS reward, expected_conversions AS reward_continuous
        FROM traffic POSITIONAL JOIN states""",
    )
    assert joined is not None  # only a statement that selects nothing gives none
    return joined
