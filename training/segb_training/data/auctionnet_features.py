"""AuctionNet's 16 state features, action and reward, from a steps table."""

import duckdb

from segb_training.data.reading.columns import AUCTIONNET_STEPS

_PERIOD = "PARTITION BY campaign_id, period_id ORDER BY step"
_PAST = f"OVER ({_PERIOD} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
_LAST_3 = f"OVER ({_PERIOD} ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING)"

# In the order of AuctionNet's state. Its means are means of step means, over the steps before this one.
FEATURES = {
    "time_left": "1 - step / steps",
    "budget_left": f"if(budget > 0, 1 - coalesce(sum(cost) {_PAST}, 0) / budget, 0)",
    "bid_all": f"avg(bid_sum / opportunities) {_PAST}",
    "bid_last_3": f"avg(bid_sum / opportunities) {_LAST_3}",
    "price_all": f"avg(price_sum / opportunities) {_PAST}",
    "pvalue_all": f"avg(pvalue_sum / opportunities) {_PAST}",
    "conversion_rate_all": f"avg(conversions / opportunities) {_PAST}",
    "win_rate_all": f"avg(wins / opportunities) {_PAST}",
    "price_last_3": f"avg(price_sum / opportunities) {_LAST_3}",
    "pvalue_last_3": f"avg(pvalue_sum / opportunities) {_LAST_3}",
    "conversion_rate_last_3": f"avg(conversions / opportunities) {_LAST_3}",
    "win_rate_last_3": f"avg(wins / opportunities) {_LAST_3}",
    "pvalue": "pvalue_sum / opportunities",
    "volume": "opportunities",
    "volume_last_3": f"sum(opportunities) {_LAST_3}",
    "volume_all": f"sum(opportunities) {_PAST}",
}


def auctionnet_features(steps: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """One row for each step with traffic: its key, `FEATURES`, `action`, `reward`, `reward_continuous`.

    As in AuctionNet, a mean over no known values is 0.
    """
    if "steps" not in steps.columns:
        steps = steps.project(f"*, {AUCTIONNET_STEPS} AS steps")
    features = ", ".join(f"coalesce({formula}, 0)::DOUBLE AS {name}" for name, formula in FEATURES.items())
    outcomes = "multiplier AS action, conversions AS reward, expected_conversions AS reward_continuous"
    key = "campaign_id, period_id, step"
    return steps.filter("opportunities > 0").project(f"{key}, {features}, {outcomes}").order(key)
