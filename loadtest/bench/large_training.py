"""`segb train` on as many trajectories as the paper has, which must stay within 8 GiB.

They are simulated days under new names and sizes. Every stage runs, for long enough to load a second part.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from loadtest.bench.cost import cost_of_module
from segb_training.data.database import literal, scratch_database
from segb_training.data.load import save_dataset
from segb_training.data.tables import STEP_TOTALS, STEPS_FILE
from segb_training.market.auction import ADVERTISERS
from segb_training.market.simulate import simulate

LIMIT_GIBIBYTES = 8
DAYS = 7
SHORT = [f"{stage}.updates=1100" for stage in ("planner", "policy", "critic", "grpo")]
SHORT += ["critic.ensemble=1", "hindsight.rounds=2", "hindsight.grpo.updates=24"]
SHORT += ["hindsight.planner.updates=200", "hindsight.policy.updates=400"]
SCALED = ["budget", *STEP_TOTALS]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--trajectories", type=int, default=479_376, help="of 48 steps")


def run(options: Namespace) -> list[str]:
    days = options.trajectories // ADVERTISERS
    scaled = ", ".join(f"{name} * (1 + day / {days}) AS {name}" for name in SCALED)
    with TemporaryDirectory(prefix="segb-") as name:
        save_dataset(simulate("sparse", DAYS, 48, seed=0), Path(name, "few"))
        with scratch_database() as (connection, _):
            connection.execute(f"""COPY (
                SELECT few.* REPLACE (day::VARCHAR AS period_id, {scaled})
                FROM range({days}) AS days(day)
                JOIN read_parquet({literal(Path(name, "few", STEPS_FILE))}) AS few
                    ON day % {DAYS} = period_id::INT
            ) TO {literal(Path(name, STEPS_FILE))}""")
        changes = (f"--set={change}" for change in SHORT)
        cost = cost_of_module("segb", "train", name, "--out", Path(name, "model"), *changes)
    print(f"{days * ADVERTISERS:,} trajectories: {cost}")
    return [f"memory passed {LIMIT_GIBIBYTES} GiB"] if cost.gibibytes > LIMIT_GIBIBYTES else []
