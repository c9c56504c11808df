"""A file of any type as a table of cells. Cells are named by position, so no header reaches the SQL bare."""

import csv
import glob
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import unquote

import duckdb

from segb.errors import SegbError
from segb_training.data.database import Connection, literal
from segb_training.data.limits import CSV_ROW_BYTES, JSON_ROW_BYTES, MOST_COLUMNS
from segb_training.ingest.reading.files import JSON, PARQUET, suffixes
from segb_training.ingest.reading.unpacking import NATIVE_COMPRESSION, long_row, opened, readable_file

DELIMITERS = ",;\t|"
MOST_TITLE_ROWS = 50
SURE_HEADER = 5  # known names. A later row with more is no better
EXACT_NUMBERS = ("DOUBLE", "BIGINT", "INTEGER", "SMALLINT", "TINYINT")
EMPTY = r"('', 'NULL', 'null', '\N')"
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class Source:
    path: Path  # as the user knows it
    readable: Path  # the same, or a copy that DuckDB can read
    header: list[str] = field(default_factory=list)
    numeric: set[int] = field(default_factory=set)  # the cells that are numbers already
    delimiter: str = ","

    def cells(self, positions: Sequence[int], numbered: bool) -> str:
        """A query for `cell_N` at each position, `swallows_rows`, and if `numbered` for `record`, which
        counts from 1. Empty rows are left out."""
        raise NotImplementedError

    def mend(self, scratch: Path) -> bool:
        """Whether there is now a tidier copy to read."""
        return False

    def place(self, record: int) -> str:
        return f"{self.path}, row {record}"

    def explain(self, error: duckdb.Error) -> SegbError:
        if "maximum_object_size" in str(error):
            return long_row(self.path, JSON_ROW_BYTES)
        cause = " ".join(str(error).split("Possible")[0].split("\nLINE")[0].split())
        return SegbError(f"Cannot read {self.path}: {cause[:500]}")

    @property
    def partitions(self) -> dict[str, str]:
        """A warehouse keeps a column in folder names, as in `day=2027-01-01/part-0.parquet`."""
        pairs = (part.partition("=") for part in self.path.absolute().parent.parts)
        return {name: unquote(value) for name, equals, value in pairs if equals and value != NULL_PARTITION}

    @property
    def _file(self) -> str:
        return literal(glob.escape(str(self.readable.absolute())))

    @property
    def _options(self) -> str:
        return f"compression = '{NATIVE_COMPRESSION[suffixes(self.readable)[1]]}', hive_partitioning = false"


@dataclass
class CsvSource(Source):
    header_row: int = 1
    mended: bool = False

    def read_header(self, known_names: Callable[[list[str]], int]) -> None:
        """The header is the first of the top rows, under whichever delimiter, with the most known names."""
        with self._text() as text:
            lines = text.readlines(CSV_ROW_BYTES)[:MOST_TITLE_ROWS]
            rows = [
                (row, delimiter, [cell.strip().strip('"') for cell in cells[: MOST_COLUMNS + 1]])
                for delimiter in DELIMITERS
                for row, cells in enumerate(csv.reader(lines, delimiter=delimiter), start=1)
            ]
        if not any(any(cells) for _, _, cells in rows):
            raise SegbError(f"{self.path} is empty.")
        self.header_row, self.delimiter, self.header = max(
            rows, key=lambda each: (min(known_names(each[2]), SURE_HEADER), -each[0], len(each[2]))
        )
        _check_width(self.path, len(self.header))

    def cells(self, positions: Sequence[int], numbered: bool) -> str:
        columns = ", ".join(f"cell_{position}: 'VARCHAR'" for position in range(len(self.header)))
        every = [f"cell_{position}" for position in range(len(self.header))]
        filled = " ".join(f"WHEN NOT {empty_sql(cell)} THEN true" for cell in every)
        # A quote that opens by mistake takes in the rows up to the next one, with all their delimiters.
        delimiter = literal(self.delimiter)
        swallows = " ".join(
            f"WHEN contains({cell}, chr(10)) THEN len(split({cell}, {delimiter})) >= {len(every)}"
            for cell in every
        )
        return f"""
            SELECT {_names(positions)}, CASE {swallows} ELSE false END AS swallows_rows
                {", ordinality AS record" * numbered}
            FROM read_csv(
                {self._file}, columns = {{{columns}}}, delim = {literal(self.delimiter)}, {self._options},
                skip = {self.header_row - 1}, header = true, auto_detect = false, quote = '"', escape = '"'
            ){" WITH ORDINALITY" * numbered}
            WHERE CASE {filled} ELSE false END"""

    def place(self, record: int) -> str:
        """Rows are numbered as in a spreadsheet. DuckDB counts neither blank lines nor those at the top."""
        with self._text() as text:
            row = next(
                islice(
                    (row for row, cells in self._rows(text) if len(cells) == len(self.header)),
                    record - 1,
                    None,
                ),
                record,
            )
        return f"{self.path}, row {row}"

    def mend(self, scratch: Path) -> bool:
        """Empty rows of the wrong length go. Any other such row is named."""
        if self.mended:
            return False
        width = len(self.header)
        with (
            self._text() as text,
            NamedTemporaryFile("w", dir=scratch, delete=False, encoding="utf-8") as copy,
        ):
            writer = csv.writer(copy, delimiter=self.delimiter, lineterminator="\n")
            writer.writerows([self.header] * self.header_row)
            for row, cells in self._rows(text):
                if len(cells) == width:
                    writer.writerow(cells)
                elif "".join(cells).strip():
                    column = self.header[len(cells)] if len(cells) < width else width + 1
                    raise SegbError(
                        f"{self.path}, row {row}, column {column}: the header has {width} cells and this "
                        f"row has {len(cells)}: {self.delimiter.join(cells)[:200]!r}."
                    )
        self.readable, self.mended = Path(copy.name), True
        return True

    def _rows(self, text: io.TextIOWrapper) -> Iterator[tuple[int, list[str]]]:
        """Those below the header. Quotes let a row run over many lines, so it has a limit of its own."""
        taken = 0

        def lines() -> Iterator[str]:
            nonlocal taken
            for line in text:
                if (taken := taken + len(line)) > CSV_ROW_BYTES:
                    raise long_row(self.path, CSV_ROW_BYTES)
                yield line

        for row, cells in enumerate(csv.reader(lines(), delimiter=self.delimiter), start=1):
            taken = 0
            if row > self.header_row:
                yield row, cells

    @contextmanager
    def _text(self) -> Iterator[io.TextIOWrapper]:
        try:
            with opened(self.path) as stream, io.TextIOWrapper(stream, "utf-8-sig") as text:
                yield text
        except UnicodeDecodeError as error:
            raise SegbError(f"{self.path} is not UTF-8 text. Save it as UTF-8 CSV.") from error
        except csv.Error as error:
            raise SegbError(f"Cannot read {self.path}: {error}") from error


class JsonSource(Source):
    def read_header(self, connection: Connection) -> None:
        """From every line, since a key such as `conversions` may first turn up late."""
        objects = f"read_json_objects({self._file}, {self._json_options})"
        keys = connection.execute(f"SELECT DISTINCT unnest(json_keys(json)) FROM {objects} ORDER BY 1")
        self.header = [key for (key,) in keys.fetchmany(MOST_COLUMNS + 1)]
        _check_width(self.path, len(self.header))

    def cells(self, positions: Sequence[int], numbered: bool) -> str:
        columns = ", ".join(f"{literal(self.header[position])}: 'VARCHAR'" for position in positions)
        return f"""SELECT *, false AS swallows_rows
            FROM read_json({self._file}, columns = {{{columns}}}, records = true, {self._json_options})
            {"WITH ORDINALITY" * numbered} AS source({_names(positions)}{", record" * numbered})"""

    @property
    def _json_options(self) -> str:
        shape = "auto" if suffixes(self.path)[0] == ".json" else "newline_delimited"
        return f"format = '{shape}', {self._options}"


class ParquetSource(Source):
    def read_header(self, connection: Connection) -> None:
        described = connection.execute(f"DESCRIBE FROM {self._table}").fetchall()
        self.header = [name for name, *_ in described]
        self.numeric = {position for position, (_, kind, *_) in enumerate(described) if kind in EXACT_NUMBERS}

    def cells(self, positions: Sequence[int], numbered: bool) -> str:
        cells = (f"cell_{at}{'' if at in self.numeric else '::VARCHAR'} AS cell_{at}" for at in positions)
        return f"""SELECT {", ".join(cells)}, false AS swallows_rows
            {", file_row_number + 1 AS record" * numbered}
            FROM {self._table} AS source({_names(range(len(self.header)))})"""

    @property
    def _table(self) -> str:
        return f"read_parquet({self._file}, hive_partitioning = false, binary_as_string = true)"


def open_source(
    connection: Connection, scratch: Path, path: Path, known_names: Callable[[list[str]], int]
) -> Source:
    content = suffixes(path)[0]
    if content in (".zip", ".tar", ".tgz", ".xls", ".xlsx", ".ods"):
        raise SegbError(
            f"{path} is not CSV, TSV, JSON Lines or Parquet. Unpack it, or save it as one of them."
        )
    readable = readable_file(path, scratch)
    if content not in (*JSON, *PARQUET):
        text = CsvSource(path, readable)
        text.read_header(known_names)
        return text
    source = JsonSource(path, readable) if content in JSON else ParquetSource(path, readable)
    try:
        source.read_header(connection)
    except duckdb.Error as error:
        raise source.explain(error) from error
    return source


def _check_width(path: Path, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise SegbError(f"{path} has over {MOST_COLUMNS:,} columns.")


def empty_sql(text: str) -> str:
    """It trims only where there may be something to trim, which is seldom."""
    return f"""CASE WHEN {text} IS NULL THEN true WHEN {text} >= '0' AND {text} < ':' THEN false
        ELSE trim({text}) IN {EMPTY} END"""


def _names(positions: Sequence[int]) -> str:
    return ", ".join(f"cell_{position}" for position in positions)
