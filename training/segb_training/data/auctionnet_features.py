"""AuctionNet's 16 state features, action and reward, from a steps table."""

import duckdb

from segb_training.data.columns import AUCTIONNET_STEPS

# In the order of AuctionNet's state. Its means are means of step means, over the steps before this one.
FEATURES = {
    "time_left": "1 - step / steps",
    "budget_left": "if(budget > 0, 1 - coalesce(sum(cost) OVER past, 0) / budget, 0)",
    "bid_all": "avg(bid_sum / opportunities) OVER past",
    "bid_last_3": "avg(bid_sum / opportunities) OVER last_3",
    "price_all": "avg(price_sum / opportunities) OVER past",
    "pvalue_all": "avg(pvalue_sum / opportunities) OVER past",
    "conversion_rate_all": "avg(conversions / opportunities) OVER past",
    "win_rate_all": "avg(wins / opportunities) OVER past",
    "price_last_3": "avg(price_sum / opportunities) OVER last_3",
    "pvalue_last_3": "avg(pvalue_sum / opportunities) OVER last_3",
    "conversion_rate_last_3": "avg(conversions / opportunities) OVER last_3",
    "win_rate_last_3": "avg(wins / opportunities) OVER last_3",
    "pvalue": "pvalue_sum / opportunities",
    "volume": "opportunities",
    "volume_last_3": "sum(opportunities) OVER last_3",
    "volume_all": "sum(opportunities) OVER past",
}


def auctionnet_features(steps: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """One row for each step with traffic: its key, `FEATURES`, `action`, `reward`, `reward_continuous`.

    As in AuctionNet, a mean over no known values is 0.
    """
    if "steps" not in steps.columns:
        steps = steps.project(f"*, {AUCTIONNET_STEPS} AS steps")
    features = ", ".join(f"coalesce({formula}, 0)::DOUBLE AS {name}" for name, formula in FEATURES.items())
    period = "PARTITION BY campaign_id, period_id ORDER BY step"
    return steps.query(
        "step_totals",
        f"""
        SELECT campaign_id, period_id, step, {features},
            multiplier AS action, conversions AS reward, expected_conversions AS reward_continuous
        FROM step_totals
        WHERE opportunities > 0
        WINDOW past AS ({period} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
            last_3 AS ({period} ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING)
        ORDER BY campaign_id, period_id, step
        """,
    )
