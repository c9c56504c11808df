"""The service's record of its decisions, to the steps table.

A step's outcome is the growth in the running totals from its request to the next one. The request's own
totals are kept too, in the `sent_` columns, so that the features can be made again as they were served.
"""

from segb.errors import SegbError
from segb.history.entries import REPLAY_PREFIX
from segb.recording.line import FORMAT_VERSION
from segb_training.data.database import first_row
from segb_training.data.limits import MOST_STEPS
from segb_training.data.reading.columns import (
    AMOUNT,
    FLAG,
    POSITIVE,
    TEXT,
    Column,
    LogFormat,
    Rule,
    whole_number,
)
from segb_training.data.reading.logs import Logs
from segb_training.data.tables import FORECASTS, SENT_TOTALS, STEP_TOTALS

LATEST_START = 0.25  # of a period. More than that, spread evenly, would be traffic that never was

DECISIONS = LogFormat(
    "decision records",
    (
        Column("segb_record", whole_number(1, 2**31)),
        *(Column(name, TEXT) for name in ("campaign_id", "period_id")),
        *(Column(name, whole_number(0, MOST_STEPS)) for name in ("step", "steps")),
        Column("answered_at", AMOUNT),
        Column("recorded", FLAG),
        Column("budget", AMOUNT),
        Column("target_cpa", POSITIVE),
        Column("multiplier", AMOUNT),
        *(Column(name, AMOUNT, required=False) for name in (*SENT_TOTALS, *FORECASTS)),
    ),
    (Rule(f"segb_record > {FORMAT_VERSION}", "segb_record", "a later segb wrote this record. Upgrade segb"),),
)


def add_tables(logs: Logs) -> None:
    logs.stage()
    if not logs.layout.with_replays:
        replays = f"FROM records WHERE starts_with(period_id, '{REPLAY_PREFIX}')"
        logs.note(replays, "Decisions of replays and load tests, left out (--with-replays keeps them)")
        logs.connection.execute(f"DELETE {replays}")
    _choose_requests(logs)
    headless = f"""SELECT campaign_id, period_id FROM requests GROUP BY ALL
        HAVING min(step) > {LATEST_START} * max(steps) AND arg_min(opportunities, step) > 0"""
    logs.note(headless, "Campaign periods whose beginning is not in the record, left out")
    logs.connection.execute(f"DELETE FROM requests WHERE (campaign_id, period_id) IN ({headless})")
    # A total that went down was overstated before, so no earlier one counts for more.
    true_totals = (
        f"CASE WHEN step = 0 THEN 0 WHEN {name} >= 0 THEN min({name}) OVER later END AS true_{name}"
        for name in STEP_TOTALS
    )
    gains = (f"true_{name} - lag(true_{name}, 1, 0) OVER period AS gained_{name}" for name in STEP_TOTALS)
    shares = (f"gained_{name} / (requests.step - since) AS {name}" for name in STEP_TOTALS)
    sent = [(name, f"sent_{name}") for name in SENT_TOTALS] + [(name, name) for name in FORECASTS]
    asked = (
        f"CASE WHEN at_step = opening.step AND opening.recorded THEN opening.{name} END AS {to}"
        for name, to in sent
    )
    logs.connection.execute(f"""
        INSERT INTO steps BY NAME
        WITH restated AS (
            SELECT *, {", ".join(true_totals)} FROM requests
            WINDOW later AS (PARTITION BY campaign_id, period_id ORDER BY step DESC)
        ), spans AS (
            SELECT *, lag(step, 1, 0) OVER period AS since, {", ".join(gains)} FROM restated
            WINDOW period AS (PARTITION BY campaign_id, period_id ORDER BY step)
        )
        SELECT requests.campaign_id, requests.period_id, at_step AS step, requests.steps,
            coalesce(opening.answered_at, requests.answered_at) AS asked_at,
            coalesce(opening.budget, requests.budget) AS budget,
            coalesce(opening.target_cpa, requests.target_cpa) AS target_cpa,
            coalesce(gained_bid_sum / nullif(gained_pvalue_sum, 0), opening.multiplier) AS multiplier,
            {", ".join([*shares, *asked])}
        FROM (SELECT *, unnest(range(since, step)) AS at_step FROM spans) AS requests
            LEFT JOIN main.requests AS opening
            ON opening.campaign_id = requests.campaign_id AND opening.period_id = requests.period_id
                AND opening.step = since
    """)
    if not first_row(logs.connection, "FROM steps"):
        raise SegbError(" ".join(["The record holds no finished step yet.", *logs.notes]))
    logs.note(
        "FROM steps WHERE sent_cost IS NULL",
        "Steps without a recorded request, which share the totals' growth",
    )
    logs.note(
        "SELECT 1 FROM requests GROUP BY campaign_id, period_id HAVING max(step) < max(steps)",
        "Campaign periods not yet closed, whose last decision has no outcome",
    )


def _choose_requests(logs: Logs) -> None:
    """For each step, the request that the history kept: the latest that was recorded."""
    logs.connection.execute("""
        CREATE TABLE requests AS
        FROM (
            FROM records
            QUALIFY steps = arg_max(steps, answered_at) OVER (PARTITION BY campaign_id, period_id)
        )
        QUALIFY row_number() OVER (
            PARTITION BY campaign_id, period_id, step ORDER BY recorded DESC, answered_at DESC, digest
        ) = 1
    """)
    logs.note(
        "SELECT (SELECT count(*) FROM records) - (SELECT count(*) FROM requests) AS replaced",
        "Decisions that a later one replaced",
        "sum(replaced)",
    )
