"""A log file, compressed or not, as one that DuckDB can read. A row past its limit is refused on the way."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO

from xopen import xopen

from segb.errors import SegbError
from segb.storage.record_files import is_segment
from segb_training.data.limits import CSV_ROW_BYTES, JSON_ROW_BYTES
from segb_training.ingest.reading.files import JSON, PARQUET, suffixes

NATIVE_COMPRESSION = {"": "uncompressed", ".gz": "gzip", ".zst": "zstd"}
BLOCK_BYTES = 2**18


def readable_file(path: Path, scratch: Path) -> Path:
    """The file itself, or an uncompressed copy in `scratch`."""
    content, compression = suffixes(path)
    if content in PARQUET:
        return _copy(_blocks(path), scratch) if compression else path
    # A JSON array may be one line, so there it is a brace that ends a row.
    ends, limit = (b"}", JSON_ROW_BYTES) if content in JSON else (b"\n\r", CSV_ROW_BYTES)
    blocks = _limited(path, ends, limit)
    if is_segment(path):
        return _copy(_whole_lines(blocks), scratch)
    if compression not in NATIVE_COMPRESSION:
        return _copy(blocks, scratch)
    deque(blocks, maxlen=0)  # DuckDB drops a last line that outgrows its buffer, and says nothing
    return path


def opened(path: Path) -> BinaryIO:
    return xopen(path, "rb", threads=0)


def long_row(path: Path, limit: int) -> SegbError:
    return SegbError(f"{path} has a row of over {limit:,} bytes, which is the most that a row may take.")


def _blocks(path: Path) -> Iterator[bytes]:
    try:
        with opened(path) as stream:
            while block := stream.read(BLOCK_BYTES):
                yield block
    except Exception as error:  # each decompressor has errors of its own
        raise SegbError(f"Cannot read {path}: {error}") from error


def _limited(path: Path, row_ends: bytes, limit: int) -> Iterator[bytes]:
    """To within two blocks. DuckDB refuses the rows that are only just too long."""
    unbroken = 0
    for block in _blocks(path):
        unbroken = 0 if any(end in block for end in row_ends) else unbroken + len(block)
        if unbroken > limit:
            raise long_row(path, limit)
        yield block


def _whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """A server may be adding to its record, so that is cut after its last whole line."""
    held: list[bytes] = []
    for block in blocks:
        lines, end, rest = block.rpartition(b"\n")
        if end:
            yield b"".join([*held, lines, end])
            held.clear()
        held.append(rest)


def _copy(blocks: Iterator[bytes], scratch: Path) -> Path:
    try:
        with NamedTemporaryFile(dir=scratch, delete=False) as copy:
            copy.writelines(blocks)
    except OSError as error:
        raise SegbError(
            f"Cannot unpack into {scratch}: {error.strerror}. TMPDIR chooses another disk."
        ) from error
    return Path(copy.name)
