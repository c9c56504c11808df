"""Log files of one format, streamed into a table. Only an error needs a second, numbered, pass."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from segb.errors import SegbError
from segb_training.data.database import Connection, first_row
from segb_training.ingest.reading import times
from segb_training.ingest.reading.columns import Rule
from segb_training.ingest.reading.headers import Headers
from segb_training.ingest.reading.layout import Layout
from segb_training.ingest.reading.record import open_all
from segb_training.ingest.reading.rows import Rows
from segb_training.ingest.reading.sources import open_source

SAMPLE_ROWS = 2000  # of each file, which settle its decimal mark
FAULTY = "a faulty row"


class Logs:
    def __init__(
        self,
        connection: Connection,
        scratch: Path,
        paths: Sequence[Path],
        headers: Headers,
        layout: Layout,
        notes: list[str],
    ) -> None:
        self.connection, self.layout, self.notes = connection, layout, notes
        self._scratch = scratch
        self.files: list[Rows] = []
        self.files_read = self.rows_read = 0
        open_one = partial(open_source, connection, scratch, known_names=headers.known_names)
        for source in open_all(paths, scratch, open_one):
            self.files.append(Rows(source, *headers.match(source), layout, list(headers.supplied)))
        if not self.files:
            raise SegbError(f"{paths[0]} holds no decisions yet.")
        self.format = self.files[0].format
        for rows in self.files:
            if rows.format is not self.format:
                raise SegbError(
                    f"Cannot mix {self.format.title} ({self.files[0].source.path}) with {rows.format.title} "
                    f"({rows.source.path}). Prepare each format on its own."
                )
        self.timed = any(rows.timed for rows in self.files)
        if self.timed:
            times.add_days(connection, layout)
        self._settle_spellings()

    def has(self, name: str) -> bool:
        return any(column.name == name for rows in self.files for column in rows.found)

    def stage(self, table: str = "records") -> None:
        """Every row, with its `file` and `record`."""
        names = ", ".join(column.name for column in self.format.columns)
        self.load(
            table,
            f"SELECT {names}, record, moment, twice_on_the_clock, 1 AS row_count, digest FROM log",
            True,
        )

    def load(self, table: str, query: str, numbered: bool = False) -> None:
        """Fill `table` with `file` and what `query` makes of each file's `log`. The query must keep the sums
        of its rows, as `row_count`, and of their `digest`, by which a file that was given twice is known."""
        seen: dict[tuple[int, int], Path] = {}
        skipped = []
        for file, rows in enumerate(self.files):
            into = f"INSERT INTO {table}" if file else f"CREATE OR REPLACE TABLE {table} AS"
            try:
                self._run(
                    rows, partial(_checked, f"{into} {{log}} SELECT {file} AS file, * FROM ", query, numbered)
                )
            except (duckdb.InvalidInputException, duckdb.DataError) as error:
                self._refuse_in(rows, "FROM log WHERE fault IS NOT NULL", None)
                raise rows.source.explain(error) from error
            sums = f"SELECT sum(row_count), sum(digest) FROM {table} WHERE file = {file}"
            [(count, content)] = self.connection.execute(sums).fetchall()
            if not count:
                skipped.append(f"Skipped {rows.source.path}: it has a header and no rows.")
            elif (count, content) in seen:
                self.connection.execute(f"DELETE FROM {table} WHERE file = {file}")
                skipped.append(
                    f"Skipped {rows.source.path}: it holds the same rows as {seen[count, content]}."
                )
            else:
                seen[count, content] = rows.source.path
        if not seen:
            raise SegbError(f"{self.files[0].source.path}: no rows below the header.")
        if not self.files_read:
            self.files_read, self.rows_read = len(seen), sum(count for count, _ in seen)
            self.notes += skipped

    def refuse(self, query: str, column: str, problem: str) -> None:
        """Raise for the first staged row that `query` selects. `problem` is formatted with its values."""
        if row := first_row(self.connection, f"FROM ({query}) ORDER BY file, record"):
            raise self.files[row["file"]].refusal(row, Rule("", column, problem))

    def refuse_unstaged(self, query: str, column: str, problem: str) -> None:
        """The same for a query over `log`. It reads the files again, so it is for a known fault."""
        for rows in self.files:
            self._refuse_in(rows, query, Rule("", column, problem))

    def note(self, query: str, remark: str, amount: str = "count(*)") -> None:
        """Tell the user how many rows `query` selects, if any."""
        [(count,)] = self.connection.execute(f"SELECT {amount} FROM ({query})").fetchall()
        if count:
            self.notes.append(f"{remark}: {count:,}.")

    def note_times(self, table: str) -> None:
        if not self.timed:
            return
        zone = self.layout.time_zone or "UTC"
        clock = self.layout.clock_zone or zone
        self.notes.append(f"Periods are days in {zone}. Timestamps without an offset are read as {clock}.")
        self.note(
            f"FROM {table}",
            "Rows in the hour that the clocks repeat, with no offset to place them, put in its second pass",
            "sum(twice_on_the_clock::INT)",
        )

    def _refuse_in(self, rows: Rows, query: str, rule: Rule | None) -> None:
        # An instant has no Python form without pytz.
        found = f"SELECT COLUMNS(lambda name: name <> 'timestamp') FROM ({query}) ORDER BY record"
        if first := self._run(
            rows, lambda rows: f"WITH log AS ({rows.query(numbered=True)}) {found} LIMIT 1"
        ):
            raise rows.refusal(first[0], rule)

    def _run(self, rows: Rows, query: Callable[[Rows], str]) -> list[dict[str, Any]]:
        """A query that reads the file."""
        while True:
            try:
                result = self.connection.execute(query(rows))
                names = [description[0] for description in result.description]
                return [dict(zip(names, row, strict=True)) for row in result.fetchall()]
            except (duckdb.InvalidInputException, duckdb.IOException) as error:
                if FAULTY in str(error):
                    raise
                if not rows.source.mend(self._scratch):
                    raise rows.source.explain(error) from error

    def _settle_spellings(self) -> None:
        """Dates such as 01/02/2027 are read in the order that some date in any of the files proves."""
        unordered = []
        for rows in self.files:
            sample = self._run(rows, lambda rows: f"{rows.texts(list(rows.found))} LIMIT {SAMPLE_ROWS}")
            rows.settle_mark(sample)
            column = rows.date_column
            dates = (
                (row[column.name] or "" for row in sample) if column and not self.layout.time_format else ()
            )
            if any(re.match(times.UNORDERED_DATE, date) for date in dates):
                unordered.append(rows)
        order = self.layout.date_order or (self._proven_order(unordered) if unordered else None)
        for rows in self.files:
            rows.date_order = order

    def _proven_order(self, files: Sequence[Rows]) -> str:
        doubt = None
        for rows in files:
            assert rows.date_column
            [found] = self._run(rows, _date_evidence)
            highest_first, highest_second, example = found.values()
            if max(highest_first, highest_second) > 12:
                return "day-first" if highest_first > 12 else "month-first"
            if example and not doubt:
                doubt = f"{rows.source.path}, column {rows.header(rows.date_column.name)}: {example!r}"
        if doubt:
            raise SegbError(f"{doubt} is ambiguous. Give --date-order day-first or --date-order month-first.")
        return "day-first"


def _checked(statement: str, query: str, numbered: bool, rows: Rows) -> str:
    # Of values, not bytes: a compressed, reordered or re-saved copy is the same file.
    digest = f"hash(moment, {', '.join(column.name for column in rows.format.columns)})"
    checked = f"CASE WHEN fault IS NULL THEN {digest} ELSE error('{FAULTY}') END AS digest"
    return (
        statement.format(log=f"WITH log AS (SELECT *, {checked} FROM ({rows.query(numbered)}))")
        + f"({query})"
    )


def _date_evidence(rows: Rows) -> str:
    assert rows.date_column
    first, second = (
        f"try_cast(regexp_extract(text, '{times.UNORDERED_DATE}', {group}) AS INT)" for group in (1, 2)
    )
    return f"""SELECT max({first}) AS first, max({second}) AS second, min(text) FILTER ({first} <> {second})
        FROM ({rows.texts([rows.date_column])}) AS dates(text)"""
