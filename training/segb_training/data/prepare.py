"""`segb prepare`: logs to a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from segb.errors import SegbError
from segb_training.data import impressions, trajectories
from segb_training.data.columns import AUCTIONNET_STEPS, MOST_STEPS
from segb_training.data.landscapes import add_landscapes
from segb_training.data.log_files import LogFile, find_logs, identify
from segb_training.data.records import Records
from segb_training.data.tables import LANDSCAPE_COLUMNS, STEP_COLUMNS, create_table, write_tables

FORMATS = (impressions.IMPRESSIONS, impressions.AUCTIONNET_IMPRESSIONS, trajectories.TRAJECTORIES)


@dataclass(frozen=True)
class Summary:
    out: Path
    format: str
    files: int
    rows: int
    campaigns: int
    periods: int
    step_rows: int
    has_landscapes: bool
    notes: tuple[str, ...]  # whatever was skipped, assumed or left unknown

    def __str__(self) -> str:
        tables = "steps and landscapes" if self.has_landscapes else "steps (no landscapes, so no replay)"
        return "\n".join(
            [
                f"Read {_count(self.rows, 'row')} of {self.format} from {_count(self.files, 'file')}.",
                *self.notes,
                f"Wrote {tables} to {self.out}: {_count(self.campaigns, 'campaign')}, "
                f"{_count(self.periods, 'period')}, {_count(self.step_rows, 'step')}.",
            ]
        )


def prepare(logs: Sequence[Path], out: Path, steps: int | None = None) -> Summary:
    """Turn files or folders of logs into a dataset. `steps` is the length of periods that state none."""
    notes: list[str] = []
    files = [identify(path, FORMATS) for path in find_logs(logs, notes)]
    _check_request(files, steps)
    has_prices = files[0].format is not trajectories.TRAJECTORIES
    with TemporaryDirectory() as scratch, duckdb.connect(Path(scratch, "logs.duckdb")) as connection:
        records = Records(connection, files, notes)
        create_table(connection, "steps", STEP_COLUMNS)
        if has_prices:
            impressions.add_steps(records, steps)
            create_table(connection, "landscapes", LANDSCAPE_COLUMNS)
            add_landscapes(connection)
        else:
            trajectories.add_steps(records)
        summary = _summarise(records, out, has_prices)
        write_tables(connection, out, with_landscapes=has_prices)
    return summary


def _check_request(files: Sequence[LogFile], steps: int | None) -> None:
    first = files[0]
    for file in files:
        if file.format is not first.format:
            raise SegbError(
                f"Cannot mix {first.format.title} ({first.path}) with {file.format.title} ({file.path}). "
                "Prepare each format on its own."
            )
    if steps is not None and not 1 <= steps <= MOST_STEPS:
        raise SegbError(f"--steps is {steps}, expected 1 to {MOST_STEPS}.")
    if first.format is not impressions.IMPRESSIONS and steps not in (None, AUCTIONNET_STEPS):
        raise SegbError(f"--steps is {steps}, but {first.format.title} have {AUCTIONNET_STEPS} steps.")


def _summarise(records: Records, out: Path, has_landscapes: bool) -> Summary:
    records.note(
        "SELECT 1 FROM steps GROUP BY campaign_id, period_id HAVING count(*) < max(steps)",
        "Campaign periods that have no rows for some steps",
    )
    for column in ("wins", "cost", "conversions", "bid_sum", "price_sum"):
        records.note(
            f"FROM steps WHERE {column} IS NULL AND expected_conversions IS NOT NULL",
            f"Steps with unknown {column}",
        )
    [(campaigns, periods, step_rows)] = records.connection.execute(
        "SELECT count(DISTINCT campaign_id), count(DISTINCT period_id), count(*) FROM steps"
    ).fetchall()
    return Summary(
        out=out,
        format=records.logs[0].format.title,
        files=records.files_read,
        rows=records.rows_read,
        campaigns=campaigns,
        periods=periods,
        step_rows=step_rows,
        has_landscapes=has_landscapes,
        notes=tuple(records.notes),
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
