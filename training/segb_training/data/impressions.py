"""Impression logs, the project's and AuctionNet's, to the steps table.

Each format defines `impressions`, a view with one row for each opportunity and its outcome.
"""

from segb_training.data.columns import (
    AMOUNT,
    AUCTIONNET_COLUMNS,
    AUCTIONNET_STEPS,
    BALANCE,
    FLAG,
    MOST_STEPS,
    POSITIVE,
    TEXT_ID,
    Column,
    LogFormat,
    whole_number,
)
from segb_training.data.records import Records

DEFAULT_STEPS = 48

IMPRESSIONS = LogFormat(
    "impression logs",
    (
        Column("campaign_id", "campaign_id", TEXT_ID),
        Column("period_id", "period_id", TEXT_ID),
        Column("step", "step", whole_number(0, MOST_STEPS - 1)),
        Column("budget", "budget", AMOUNT),
        Column("target_cpa", "target_cpa", POSITIVE),
        Column("pvalue", "pvalue", AMOUNT),
        Column("price", "price", AMOUNT),
        Column("steps", "steps", whole_number(1, MOST_STEPS), required=False),
        Column("bid", "bid", AMOUNT, required=False),
        Column("won", "won", FLAG, required=False),
        Column("cost", "cost", AMOUNT, required=False),
        Column("conversions", "conversions", AMOUNT, required=False),
    ),
)
AUCTIONNET_IMPRESSIONS = LogFormat(
    "AuctionNet impression logs",
    (
        *AUCTIONNET_COLUMNS,
        Column("remainingBudget", "remaining_budget", BALANCE),
        Column("pValue", "pvalue", AMOUNT),
        Column("leastWinningCost", "price", AMOUNT),
        Column("bid", "bid", AMOUNT, required=False),
        Column("xi", "won", FLAG),
        Column("isExposed", "shown", FLAG),
        Column("cost", "cost", AMOUNT),
        Column("conversionAction", "conversions", AMOUNT),
    ),
)


def add_steps(records: Records, steps: int | None) -> None:
    if records.logs[0].format is AUCTIONNET_IMPRESSIONS:
        _define_from_auctionnet(records)
    else:
        _define_from_own_log(records, steps)
    records.connection.execute("""
        INSERT INTO steps BY NAME
        WITH totals AS (
            SELECT campaign_id, period_id, step, max(steps) AS steps,
                arg_min(budget, (file, record)) AS budget, arg_min(target_cpa, (file, record)) AS target_cpa,
                count(*) AS opportunities, fsum(pvalue) AS pvalue_sum, fsum(price) AS price_sum,
                fsum(coalesce(bid, 0)) AS bids, count_if(won) AS wins, fsum(if(shown, cost, 0)) AS cost,
                fsum(if(shown, pvalue, 0)) AS expected, fsum(if(shown, conversions, 0)) AS conversions,
                count(*) FILTER (shown AND conversions IS NULL) = 0 AS all_counted,
                -- An empty bid is no bid, unless it won: then there was one, of unknown size.
                count(*) FILTER (won AND bid IS NULL) = 0 AS all_bids_known,
                fsum(if(won AND bid IS NULL, 0, pvalue)) AS bid_pvalues,
                sum(count(bid)) OVER period > 0 AS has_bids,
                sum(count(conversions)) OVER period > 0 AS has_conversions
            FROM impressions
            GROUP BY campaign_id, period_id, step
            WINDOW period AS (PARTITION BY campaign_id, period_id)
        )
        SELECT campaign_id, period_id, step, steps, budget, target_cpa, opportunities, pvalue_sum, price_sum,
            CASE WHEN has_bids AND (all_bids_known OR bids > 0)
                THEN if(bid_pvalues > 0, bids / bid_pvalues, 0) END AS multiplier,
            CASE WHEN has_bids AND all_bids_known THEN bids END AS bid_sum,
            CASE WHEN has_bids THEN wins END AS wins,
            CASE WHEN has_bids THEN cost END AS cost,
            CASE WHEN has_bids THEN expected END AS expected_conversions,
            CASE WHEN has_bids AND has_conversions AND all_counted THEN conversions END AS conversions
        FROM totals
    """)
    _note_what_was_assumed(records)


def _define_from_auctionnet(records: Records) -> None:
    # As in a trajectory, a log that starts late has the budget that was left at its first row.
    records.connection.execute(f"""
        CREATE TABLE openings AS
        SELECT campaign_id, period_id, min(step) > 0 AS is_late,
            arg_min(remaining_budget, (step, file, record)) AS opening_budget
        FROM records GROUP BY campaign_id, period_id;

        CREATE VIEW impressions AS
        SELECT * REPLACE (
            campaign_id::VARCHAR AS campaign_id, period_id::VARCHAR AS period_id,
            if(is_late, greatest(opening_budget, 0), budget) AS budget
        ), {AUCTIONNET_STEPS} AS steps
        FROM records JOIN openings USING (campaign_id, period_id)
    """)
    records.note("FROM openings WHERE is_late", "Campaign periods that start late, with the budget then left")


def _define_from_own_log(records: Records, steps: int | None) -> None:
    records.refuse(
        "FROM records WHERE NOT won AND cost > 0", "cost", "a lost auction costs {cost}; expected 0 or empty"
    )
    [(last_step,)] = records.connection.execute("SELECT max(step) FROM records").fetchall()
    default = steps or max(DEFAULT_STEPS, last_step + 1)
    records.connection.execute(f"""
        CREATE TABLE lengths AS
        SELECT campaign_id, period_id, arg_min(steps, (file, record)) AS stated,
            coalesce(stated, {default:d}) AS length
        FROM records GROUP BY campaign_id, period_id;

        CREATE VIEW impressions AS
        WITH outcomes AS (
            SELECT *, coalesce(won, cost > 0 OR (bid > 0 AND bid >= price AND (cost IS NULL OR price = 0)),
                false) AS shown
            FROM records JOIN lengths USING (campaign_id, period_id)
        )
        SELECT * REPLACE (length AS steps, shown AS won, coalesce(cost, price) AS cost) FROM outcomes
    """)
    records.refuse(
        "FROM records JOIN lengths USING (campaign_id, period_id) WHERE steps <> length",
        "steps",
        "found {steps}, but earlier rows of this campaign and period have {length}",
    )
    records.refuse(
        "FROM impressions WHERE step >= steps",
        "step",
        "found {step}, but the period has {steps} steps, counted from 0",
    )
    if steps is None and last_step + 1 != DEFAULT_STEPS:
        records.note(
            "FROM lengths WHERE stated IS NULL",
            f"The last step in the log is {last_step}. Campaign periods taken to have {default} steps "
            "(set --steps if that is wrong)",
        )


def _note_what_was_assumed(records: Records) -> None:
    with_bids = "impressions SEMI JOIN (FROM steps WHERE wins >= 0) USING (campaign_id, period_id, step)"
    records.note(
        "SELECT DISTINCT campaign_id, period_id FROM steps WHERE wins IS NULL",
        "Campaign periods without bids, whose multiplier and outcomes are unknown",
    )
    records.note(f"FROM {with_bids} WHERE bid IS NULL AND NOT won", "Rows with an empty bid, read as no bid")
    records.note(
        f"FROM {with_bids} WHERE conversions > 0 AND NOT shown",
        "Rows with conversions but no shown ad, whose conversions are not counted",
    )
    records.note(
        "SELECT 1 FROM records GROUP BY campaign_id, period_id, step HAVING min(file) < max(file)",
        "Steps with rows in several files, which are added together",
    )
    records.note(
        """SELECT 1 FROM records GROUP BY campaign_id, period_id, step
        HAVING min(budget) < max(budget) OR min(target_cpa) < max(target_cpa)""",
        "Steps in which the budget or target changes, which take those of their first row",
    )
