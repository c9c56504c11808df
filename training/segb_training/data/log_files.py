"""Finding log files, and telling each one's format from its header."""

import csv
import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from segb.errors import SegbError
from segb_training.data.columns import LogFormat

SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz")
DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class LogFile:
    path: Path
    format: LogFormat
    delimiter: str
    header: list[str]  # trimmed and in lower case
    header_row: int

    def place(self, record: int) -> str:
        """The file and row, as a spreadsheet numbers it, of a record counted from 1 without blank lines."""
        with open_text(self.path) as text:
            rows = enumerate(csv.reader(text, delimiter=self.delimiter), start=1)
            row = next(islice((row for row, cells in rows if cells), record, None))
        return f"{self.path}, row {row}"

    def check_shape(self) -> None:
        """Name the row and column at which the file stops being a table. Slow, so for errors only."""
        width = len(self.header)
        with open_text(self.path) as text:
            for row, cells in enumerate(csv.reader(text, delimiter=self.delimiter), start=1):
                if cells and len(cells) != width:
                    column = self.header[len(cells)] if len(cells) < width else width + 1
                    raise SegbError(
                        f"{self.path}, row {row}, column {column}: the header has {width} cells and this "
                        f"row has {len(cells)}: {self.delimiter.join(cells)[:200]!r}."
                    )
            if isinstance(text.newlines, tuple):
                raise SegbError(f"{self.path} mixes line endings {text.newlines}. Save it with one kind.")


def find_logs(paths: Sequence[Path], notes: list[str]) -> list[Path]:
    """The files named, and the logs anywhere under the folders named."""
    logs: list[Path] = []
    for path in paths:
        if not path.is_dir():
            logs.append(path)
            continue
        files = sorted(file for file in path.rglob("*") if not file.is_dir())
        found = [file for file in files if file.name.lower().endswith(SUFFIXES) and file.name[0] != "."]
        if not found:
            raise SegbError(f"{path} holds no logs ({', '.join(SUFFIXES)}).")
        logs += found
        notes += [f"Skipped {file}: not named like a log." for file in sorted(set(files) - set(found))]
    if not logs:
        raise SegbError("No logs were given.")
    return logs


def identify(path: Path, formats: Sequence[LogFormat]) -> LogFile:
    """Read the header, and take the format and delimiter that account for most of it."""
    with open_text(path) as text:
        row, line = next(((row, line) for row, line in enumerate(text, start=1) if line != "\n"), (1, ""))
        candidates = [
            LogFile(path, format, delimiter, _cells(line, delimiter), row)
            for format in formats
            for delimiter in DELIMITERS
        ]
    if not line:
        raise SegbError(f"{path} is empty.")
    log = max(candidates, key=lambda log: sum(c.header.lower() in log.header for c in log.format.columns))
    for column in log.format.columns:
        if log.header.count(column.header.lower()) > 1:
            raise SegbError(f"{path}, row {row}: the header has column {column.header} twice.")
    missing = [c.header for c in log.format.columns if c.required and c.header.lower() not in log.header]
    if len(missing) == sum(column.required for column in log.format.columns):
        raise SegbError(
            f"{path}, row {row}: expected the header of {' or '.join(format.title for format in formats)}, "
            f"found {line.strip()[:200]!r}. Remove any rows above the header."
        )
    if missing:
        raise SegbError(
            f"{path}, row {row}: the header lacks {', '.join(missing)}, which {log.format.title} need. "
            f"It reads {line.strip()[:200]!r}."
        )
    return log


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with (
            gzip.open(path, "rt", encoding="utf-8-sig")
            if is_gzipped(path)
            else path.open(encoding="utf-8-sig")
        ) as text:
            yield text
    except UnicodeDecodeError as error:
        raise SegbError(
            f"{path} is not UTF-8 text. Save it as UTF-8 CSV; a gzipped file's name must end in .gz."
        ) from error
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise SegbError(f"Cannot read {path}: {error}") from error


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip().lower() for cell in next(csv.reader([line], delimiter=delimiter), [])]
