"""From a dataset folder to arrays, and back. The tables may come from a warehouse, so they are checked."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from segb.bidding.records import TOTALS, Field
from segb.errors import SegbError
from segb_training.data.dataset import Dataset
from segb_training.data.tables import LANDSCAPES_FILE, STEP_COLUMNS, STEPS_FILE, check_format, write_dataset
from segb_training.market.periods import Landscapes, Periods, blank_table

LARGEST = 1e18
MOST_STEPS = 10_000
QUIET_END = 1 / 8  # of a period. A longer run of missing last rows is a log cut short, not a lack of traffic
REQUIRED = ("step", "budget", "target_cpa", "opportunities", "pvalue_sum")
OUTCOMES = ("wins", "cost", "expected_conversions")
OPTIONAL = ("steps", "multiplier", *OUTCOMES, "conversions", "bid_sum", "price_sum")

Columns = dict[str, NDArray[Any]]


def load_dataset(folder: Path) -> Dataset:
    if not (folder / STEPS_FILE).exists():
        raise SegbError(f"{folder} is not a dataset: it has no {STEPS_FILE}. `segb prepare` makes one.")
    with duckdb.connect() as connection:
        _open(connection, "steps", folder / STEPS_FILE, REQUIRED, OPTIONAL)
        _refuse(connection, "steps", "target_cpa = 0", "column target_cpa is 0")
        _refuse(connection, "steps", f"steps > {MOST_STEPS}", f"column steps is over {MOST_STEPS}")
        past_end = f"step != floor(step) OR step >= coalesce(steps, {MOST_STEPS})"
        _refuse(connection, "steps", past_end, "column step is not a step of the period")
        unknown_outcome = "multiplier IS NOT NULL AND cost + expected_conversions IS NULL"
        _refuse(connection, "steps", unknown_outcome, "a multiplier has no cost or expected_conversions")
        _refuse_repeats(connection, "steps", "step")
        connection.execute(
            """CREATE TABLE periods AS SELECT campaign_id, period_id,
                row_number() OVER (ORDER BY period_id, campaign_id) - 1 AS period,
                greatest(coalesce(max(steps), (SELECT max(step) + 1 FROM steps)), max(step) + 1)::INT
                    AS length
            FROM steps GROUP BY campaign_id, period_id"""
        )
        keys = connection.execute("FROM periods ORDER BY period").fetchnumpy()
        steps = _fetch(connection, "steps", (*REQUIRED, *OPTIONAL))
        curves = None
        if (folder / LANDSCAPES_FILE).exists():
            _open(connection, "curves", folder / LANDSCAPES_FILE, ("step", "multiplier", *OUTCOMES), ())
            _refuse_repeats(connection, "curves", "step, multiplier")
            _refuse(
                connection,
                "steps ANTI JOIN curves USING (campaign_id, period_id, step)",
                "wins > 0",
                f"the step has wins, and {LANDSCAPES_FILE} has nothing for it",
            )
            curves = _fetch(connection, "curves", ("step", "multiplier", *OUTCOMES), "multiplier > 0")
    lengths = np.unique(keys["length"])
    return Dataset(tuple(_group(keys, steps, curves, int(length)) for length in lengths))


def save_dataset(periods: Periods, out: Path) -> None:
    def flat(shape: tuple[int, ...], columns: Columns) -> Columns:
        ids = {"campaign_id": periods.campaign_ids, "period_id": periods.period_ids}
        repeated = {name: np.repeat(ids[name].astype(object), np.prod(shape[1:])) for name in ids}
        return repeated | {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}

    steps = {name: periods.table[..., Field[name.upper()]] for name in STEP_COLUMNS if "_id" not in name}
    outcomes = periods.market.outcomes
    curves = dict(zip(OUTCOMES, np.moveaxis(outcomes, 3, 0), strict=True))
    curves |= {"step": steps["step"][..., None], "multiplier": np.exp(periods.market.log_grid)[:, None]}
    write_dataset(out, flat(outcomes.shape[:2], steps), flat(outcomes.shape[:3], curves))


def _open(
    connection: duckdb.DuckDBPyConnection,
    table: str,
    path: Path,
    required: Sequence[str],
    optional: Sequence[str],
) -> None:
    files = glob.escape(str(path)) + ("/**/*.parquet" if path.is_dir() else "")
    try:
        check_format(connection, files)
        source = "read_parquet($files, union_by_name = true)"
        described = connection.execute(f"DESCRIBE FROM {source}", {"files": files}).fetchall()
        present = {name.lower() for name, *_ in described}
        if missing := [name for name in ("campaign_id", "period_id", *required) if name not in present]:
            raise SegbError(f"{path} has no column {', '.join(missing)}.")
        # A value that is no number becomes NaN, which the range check below reports with its row.
        numbers = ", ".join(
            f"if({name} IS NULL, NULL, coalesce(try_cast({name} AS DOUBLE), 'NaN'::DOUBLE)) AS {name}"
            if name in present
            else f"NULL::DOUBLE AS {name}"
            for name in (*required, *optional)
        )
        ids = "campaign_id::VARCHAR AS campaign_id, period_id::VARCHAR AS period_id"
        columns = f"filename, file_row_number + 1 AS file_row, {ids}, {numbers}"
        connection.execute(f"CREATE TABLE {table} AS SELECT {columns} FROM {source}", {"files": files})
    except duckdb.Error as error:
        raise SegbError(f"Cannot read {path}: {str(error).splitlines()[0]}") from error
    if not connection.execute(f"FROM {table} LIMIT 1").fetchone():
        raise SegbError(f"{path} has no rows.")
    for name in ("campaign_id", "period_id", *required):
        _refuse(connection, table, f"{name} IS NULL", f"column {name} is empty")
    for name in (*required, *optional):
        outside = f"{name} NOT BETWEEN 0 AND {LARGEST}"
        _refuse(connection, table, outside, f"column {name} is not a number from 0 to {LARGEST:g}")


def _refuse(connection: duckdb.DuckDBPyConnection, table: str, condition: str, fault: str) -> None:
    query = f"SELECT filename, file_row FROM {table} WHERE {condition} ORDER BY ALL LIMIT 1"
    if found := connection.execute(query).fetchone():
        raise SegbError(f"{found[0]}, row {found[1]}: {fault}.")


def _refuse_repeats(connection: duckdb.DuckDBPyConnection, table: str, key: str) -> None:
    repeats = f"""(SELECT max(filename) AS filename, arg_max(file_row, (filename, file_row)) AS file_row
        FROM {table} GROUP BY campaign_id, period_id, {key} HAVING count(*) > 1)"""
    _refuse(connection, repeats, "true", f"an earlier row has the same campaign_id, period_id, {key}")


def _fetch(
    connection: duckdb.DuckDBPyConnection, table: str, names: Sequence[str], condition: str = "true"
) -> Columns:
    numbers = ", ".join(f"coalesce({name}, 'NaN'::DOUBLE) AS {name}" for name in names)
    query = f"""SELECT period, {numbers} FROM {table} JOIN periods USING (campaign_id, period_id)
        WHERE step < length AND {condition} ORDER BY period, step, multiplier"""
    return dict(connection.execute(query).fetchnumpy())


def _rows_of(columns: Columns, period: np.intp) -> Columns:
    start, stop = np.searchsorted(columns["period"], [period, period + 1])
    return {name: values[start:stop] for name, values in columns.items()}


def _group(keys: Columns, steps: Columns, curves: Columns | None, length: int) -> Periods:
    members = np.flatnonzero(keys["length"] == length)
    table = blank_table(len(members), length)
    table[..., TOTALS] = table[..., Field.MULTIPLIER] = 0.0  # a step without a row had no traffic
    logged_steps = np.zeros(len(members), dtype=np.intp)
    for index, period in enumerate(members):
        rows = _rows_of(steps, period)
        logged = rows["step"].astype(np.intp)
        for name in {*REQUIRED, *OPTIONAL} - {"step", "steps"}:
            table[index, logged, Field[name.upper()]] = rows[name]
        in_force = np.maximum(np.searchsorted(logged, np.arange(length), side="right") - 1, 0)
        table[index, :, Field.BUDGET] = rows["budget"][in_force]
        table[index, :, Field.TARGET_CPA] = rows["target_cpa"][in_force]
        logged_steps[index] = length if logged[-1] + 1 >= (1 - QUIET_END) * length else logged[-1] + 1
    landscapes = _landscapes([_rows_of(curves, period) for period in members], length) if curves else None
    campaign_ids, period_ids = (keys[name][members].astype(str) for name in ("campaign_id", "period_id"))
    return Periods(campaign_ids, period_ids, table, logged_steps, landscapes)


def _landscapes(periods: Sequence[Columns], length: int) -> Landscapes:
    """Put all steps of a period on one grid: the union of their own, so that nothing is lost."""
    grids = [np.log(np.unique(rows["multiplier"])) if len(rows["step"]) else np.zeros(1) for rows in periods]
    points = max(len(grid) for grid in grids)
    log_grid = np.stack([np.pad(grid, (0, points - len(grid)), mode="edge") for grid in grids])
    outcomes = np.zeros((len(periods), length, points, len(OUTCOMES)), dtype=np.float32)
    for index, rows in enumerate(periods):
        known = np.log(rows["multiplier"])
        edges = np.searchsorted(rows["step"], np.arange(length + 1))
        for step in np.flatnonzero(np.diff(edges)):
            part = slice(edges[step], edges[step + 1])
            for column, name in enumerate(OUTCOMES):
                outcomes[index, step, :, column] = np.interp(log_grid[index], known[part], rows[name][part])
    return Landscapes(log_grid, outcomes)
