"""Logs that hold totals for each step, or for shorter stretches, to the steps table."""

import math

from segb.errors import SegbError
from segb_training.data import tables
from segb_training.ingest.formats.lengths import add_lengths
from segb_training.ingest.reading.columns import AMOUNT, OWN_COLUMNS, Column, LogFormat, Rule
from segb_training.ingest.reading.logs import Logs

STEP_TOTALS = LogFormat(
    "step totals",
    (
        *OWN_COLUMNS,
        Column("opportunities", AMOUNT),
        Column("pvalue_sum", AMOUNT),
        Column("wins", AMOUNT),
        Column("cost", AMOUNT, money="spend"),
        Column("expected_conversions", AMOUNT),
        Column("multiplier", AMOUNT, required=False, money="price"),
        Column("conversions", AMOUNT, required=False),
        Column("bid_sum", AMOUNT, required=False, money="price"),
        Column("price_sum", AMOUNT, required=False, money="price"),
        Column("forecast_opportunities", AMOUNT, required=False),
        Column("forecast_mean_pvalue", AMOUNT, required=False),
    ),
    (Rule("wins > opportunities", "wins", "found {found}, which is more than the opportunities"),),
    adaptable=True,
)


def add_tables(logs: Logs) -> None:
    logs.stage()
    # In the hour that the clocks repeat, two rows may be alike and still be two.
    alike = "PARTITION BY campaign_id, digest"
    repeats = f"""SELECT rowid FROM records QUALIFY if(
        twice_on_the_clock, file > min(file) OVER ({alike}), row_number() OVER ({alike} ORDER BY file) > 1
    )"""
    logs.note(repeats, "Repeated rows, counted once")
    logs.connection.execute(f"DELETE FROM records WHERE rowid IN ({repeats})")
    logs.refuse(
        "FROM records QUALIFY file > min(file) OVER (PARTITION BY campaign_id, period_id, step, moment)",
        "campaign_id",
        "an earlier file has other totals for campaign {campaign_id!r} at this time. "
        "Leave the outdated one out",
    )
    _refuse_steps_that_are_too_short(logs)
    add_lengths(logs, "FROM records")
    sums = ", ".join(
        f"CASE WHEN count({name}) = count(*) THEN fsum({name}) END AS {name}" for name in tables.STEP_TOTALS
    )
    logs.connection.execute(f"""
        INSERT INTO steps BY NAME
        SELECT campaign_id, period_id, step, min(length) AS steps,
            min(budget) AS budget, min(target_cpa) AS target_cpa, {sums},
            CASE WHEN count(applied) < count(*) THEN NULL WHEN min(applied) = max(applied) THEN min(applied)
                ELSE coalesce(fsum(applied * pvalue_sum) / nullif(fsum(pvalue_sum), 0), min(applied))
                END AS multiplier,
            CASE WHEN count(*) = 1 THEN min(forecast_opportunities) END AS forecast_opportunities,
            CASE WHEN count(*) = 1 THEN min(forecast_mean_pvalue) END AS forecast_mean_pvalue,
            {logs.layout.wins_only} AS wins_only
        FROM (
            SELECT *, coalesce(multiplier, if(pvalue_sum > 0, bid_sum / pvalue_sum, bid_sum * 0)) AS applied
            FROM records JOIN lengths USING (campaign_id, period_id)
        )
        GROUP BY campaign_id, period_id, step
    """)
    logs.note(
        "SELECT 1 FROM records GROUP BY campaign_id, period_id, step HAVING count(*) > 1",
        "Steps with several rows, which are added together",
    )
    logs.note_times("records")


def _refuse_steps_that_are_too_short(logs: Logs) -> None:
    """Hourly rows in half-hour steps would leave every other step without traffic."""
    if logs.timed and not logs.layout.steps and not logs.layout.step_minutes:
        usual = """SELECT DISTINCT step FROM records JOIN days ON day_id = period_id WHERE seconds = 86400"""
        stride = math.gcd(*(step for (step,) in logs.connection.execute(usual).fetchall()))
        if stride > 1:
            raise SegbError(f"The rows are {30 * stride} minutes apart. Give --step-minutes {30 * stride}.")
