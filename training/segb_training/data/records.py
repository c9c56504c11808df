"""Log files into `records`: one table of checked, typed rows that remember where they came from."""

import glob
from collections.abc import Sequence
from typing import Any

import duckdb

from segb.errors import SegbError
from segb_training.data.columns import Column
from segb_training.data.log_files import LogFile, is_gzipped
from segb_training.data.tables import create_table


class Records:
    """Loads files of one format. Beside its columns, each row has `file` and `record`, its place."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, logs: Sequence[LogFile], notes: list[str]):
        self.connection = connection
        self.logs = logs
        self.notes = notes
        self.columns = logs[0].format.columns
        self.files_read = 0
        self.rows_read = 0
        bookkeeping = {"file": "INTEGER", "record": "BIGINT", "fault": "STRUCT(position INT, text VARCHAR)"}
        create_table(connection, "records", {c.name: c.kind.sql_type for c in self.columns} | bookkeeping)
        seen: dict[tuple[Any, ...], LogFile] = {}
        for file, log in enumerate(logs):
            self._load(file)
            self._check_cells(file)
            rows, digest = self._fingerprint(file)
            if rows == 0:
                notes.append(f"Skipped {log.path}: it has a header and no rows.")
            elif (rows, digest) in seen:
                connection.execute("DELETE FROM records WHERE file = ?", [file])
                notes.append(f"Skipped {log.path}: it holds the same rows as {seen[rows, digest].path}.")
            else:
                seen[rows, digest] = log
                self.files_read += 1
                self.rows_read += rows
        if not seen:
            raise SegbError(f"{', '.join(str(log.path) for log in logs)}: no rows below the header.")

    def refuse(self, query: str, header: str, problem: str) -> None:
        """Raise for the first row that `query` selects. `problem` is formatted with that row's columns."""
        row = self._first(query)
        if row:
            place = self.logs[row["file"]].place(row["record"])
            raise SegbError(f"{place}, column {header}: {problem.format_map(row)}.")

    def note(self, query: str, remark: str) -> None:
        """Tell the user how many rows `query` selects, if any."""
        [(count,)] = self.connection.execute(f"SELECT count(*) FROM ({query})").fetchall()
        if count:
            self.notes.append(f"{remark}: {count:,}.")

    def _load(self, file: int) -> None:
        log = self.logs[file]
        # Cells are named by position, so no text from the file reaches the SQL.
        cells = [f"cell_{position}" for position in range(len(log.header))]
        present = {i: column for i, column in enumerate(self.columns) if column.header.lower() in log.header}
        texts = [
            f"nullif(trim({cells[log.header.index(column.header.lower())]}), '') AS text_{i}"
            for i, column in present.items()
        ]
        values = [f"{c.kind.parse.format(text=f'text_{i}')} AS value_{i}" for i, c in present.items()]
        typed = [f"try_cast(value_{i} AS {c.kind.sql_type}) AS {c.name}" for i, c in present.items()]
        faults = [f"WHEN {_is_bad(i, column)} THEN ({i}, text_{i})" for i, column in present.items()]
        query = f"""
            INSERT INTO records BY NAME
            WITH texts AS (
                SELECT ordinality AS record, {", ".join(texts)}
                FROM read_csv(
                    $path, columns = $cells, delim = $delimiter, compression = $compression, skip = $skip,
                    header = true, auto_detect = false, quote = '"', escape = '"', hive_partitioning = false
                ) WITH ORDINALITY
                WHERE {" OR ".join(f"trim({cell}) <> ''" for cell in cells)}
            ), parsed AS (SELECT *, {", ".join(values)} FROM texts)
            SELECT {file} AS file, record, {", ".join(typed)}, CASE {" ".join(faults)} END AS fault
            FROM parsed
        """
        parameters = {
            "path": glob.escape(str(log.path.absolute())),
            "cells": dict.fromkeys(cells, "VARCHAR"),
            "delimiter": log.delimiter,
            "compression": "gzip" if is_gzipped(log.path) else "none",
            "skip": log.header_row - 1,
        }
        try:
            self.connection.execute(query, parameters)
        except (duckdb.InvalidInputException, duckdb.IOException) as error:
            log.check_shape()
            cause = str(error).split("Possible")[0].strip()
            raise SegbError(f"Cannot read {log.path}: {cause}") from error

    def _check_cells(self, file: int) -> None:
        row = self._first(f"FROM records WHERE file = {file} AND fault IS NOT NULL")
        if row:
            column, text = self.columns[row["fault"]["position"]], row["fault"]["text"]
            found = "an empty cell" if text is None else repr(text[:80])
            raise SegbError(
                f"{self.logs[file].place(row['record'])}, column {column.header}: "
                f"found {found}, expected {column.kind.expected}."
            )

    def _fingerprint(self, file: int) -> tuple[Any, ...]:
        # Of values, not bytes: a gzipped, reordered or re-saved copy is the same file.
        values = ", ".join(column.name for column in self.columns)
        query = f"SELECT count(*), sum(hash({values})) FROM records WHERE file = {file}"
        return self.connection.execute(query).fetchall()[0]

    def _first(self, query: str) -> dict[str, Any]:
        result = self.connection.execute(f"FROM ({query}) ORDER BY file, record LIMIT 1")
        names = [description[0] for description in result.description]
        row = result.fetchone()
        return dict(zip(names, row, strict=True)) if row else {}


def _is_bad(i: int, column: Column) -> str:
    bad = f"(value_{i} IS NOT NULL AND {column.kind.valid.format(value=f'value_{i}')}) IS NOT TRUE"
    return bad if column.required else f"text_{i} IS NOT NULL AND {bad}"
