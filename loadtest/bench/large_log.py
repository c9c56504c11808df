"""`segb prepare` on a made-up AuctionNet day of 24 million CSV rows, beside pandas, and then on ten days.

The day must take under 60 s and 2 GiB, and ten days the same memory. It needs 5 GB of temporary disk.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from loadtest.bench.cost import cost_of_module
from segb_training.data.database import literal, scratch_database

LIMIT_SECONDS, LIMIT_GIBIBYTES = 60, 2
PERIOD = "deliveryPeriodIndex"
DAY = f"""
SELECT 7.0 AS {PERIOD}, (n % 48)::DOUBLE AS advertiserNumber,
    (n % 48 // 8)::DOUBLE AS advertiserCategoryIndex,
    2000.0 + 50 * (n % 48) AS budget, 60.0 + 10 * (n % 8) AS CPAConstraint,
    (n * 48 // $rows)::DOUBLE AS timeStepIndex, budget * (1 - timeStepIndex / 48.1) AS remainingBudget,
    (n // 48)::DOUBLE AS pvIndex, chance AS pValue, chance / 9 AS pValueSigma, CPAConstraint * chance AS bid,
    (bid >= price)::DOUBLE AS xi, xi AS adSlot, xi * price AS cost, xi * (luck < 0.8)::INT AS isExposed,
    xi * (luck < chance)::INT AS conversionAction, price AS leastWinningCost, 0.0 AS isEnd
FROM (
    SELECT n, random() / 1000 AS chance, 0.06 + random() / 10 AS price, random() AS luck
    FROM range($rows) AS numbers(n)
)"""


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=24_000_000, help="in a day")
    parser.add_argument("--days", type=int, default=10, help="in the second run")


def run(options: Namespace) -> list[str]:
    with TemporaryDirectory(prefix="segb-") as name:
        log, out = Path(name, "day.csv"), Path(name, "dataset")
        with scratch_database() as (connection, _):
            connection.execute(f"COPY ({DAY.replace('$rows', str(options.rows))}) TO {literal(log)}")
        one = cost_of_module("segb", "prepare", log, "--out", out)
        print(f"segb, {options.rows:,} rows in {log.stat().st_size / 1e9:.1f} GB: {one}", flush=True)
        print(f"pandas: {cost_of_module('loadtest.bench.baselines.pandas_prepare', log, out)}", flush=True)
        many = cost_of_module("segb", "prepare", _as_many_days(log, options.days), "--out", out)
        print(f"segb, {options.days * options.rows:,} rows: {many}")
    checks = {
        f"a day took over {LIMIT_SECONDS} s": one.seconds > LIMIT_SECONDS,
        f"memory passed {LIMIT_GIBIBYTES} GiB": max(one.gibibytes, many.gibibytes) > LIMIT_GIBIBYTES,
    }
    return [miss for miss, happened in checks.items() if happened]


def _as_many_days(log: Path, days: int) -> Path:
    """Links to the one file, whose first column is renamed so that each link's folder names its period."""
    with log.open("r+b") as file:
        file.write(b"x")
    for day in range(days):
        (folder := log.with_name("days") / f"{PERIOD}={day}").mkdir(parents=True)
        (folder / log.name).hardlink_to(log)
    return log.with_name("days")
