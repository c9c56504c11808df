"""The record's files. Each worker appends to its own, and any worker removes the oldest.

A segment is plain JSON Lines while it grows. Its compressed copy appears whole before the plain one goes.
"""

import gzip
import os
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile

PLAIN = "decisions-*Z-*.jsonl"
COMPRESSED = f"{PLAIN}.gz"
PARTIAL = f".{PLAIN}.*.partial"  # `segb prepare` passes over names that begin with a dot
SEGMENTS = 64  # plain ones that the limit holds
IDLE_SECONDS = 3600  # after which a worker leaves its segment for a new one
ABANDONED_SECONDS = 2 * IDLE_SECONDS  # so it has no writer, even on a replica whose clock differs
LEVEL = 1  # level 6 saves another 12%, in three times as long
BLOCK_BYTES = 2**20


def is_segment(path: Path) -> bool:
    """Plain, so that a server may be adding to it."""
    return path.match(PLAIN)


def compressed(path: Path) -> Path:
    return path.with_name(f"{path.name}.gz")


class Segments:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.folder, self.limit_bytes = folder, limit_bytes
        self._current: Path | None = None
        self._written_at = 0.0

    def probe(self) -> None:
        """Raises what `append` would, and leaves no file."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=self.folder, prefix=".") as file:
            file.write(bytes(4096))
            file.flush()
            os.fsync(file.fileno())

    def append(self, lines: bytes) -> Path | None:
        """On disk when it returns. It gives the segment if that is now finished."""
        if not self._current or time.time() - self._written_at > IDLE_SECONDS:
            self._current = self._begin()
        path, before, self._written_at = self._current, None, time.time()
        try:
            with path.open("ab") as file:  # each time, since another worker may have removed it
                before = file.tell()
                file.write(lines)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            if before is not None:
                self._cut_back(path, before)
            raise
        if before + len(lines) < self.limit_bytes / SEGMENTS:
            return None
        self._current = None
        return path

    def files(self, *patterns: str) -> dict[Path, os.stat_result]:
        """The newest first."""
        found = {}
        for pattern in patterns:
            for path in self.folder.glob(pattern):
                with suppress(FileNotFoundError):
                    found[path] = path.stat()
        return dict(sorted(found.items(), key=lambda each: (each[1].st_mtime_ns, each[0]), reverse=True))

    def _begin(self) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._remove_the_oldest()
        return self.folder / f"decisions-{datetime.now(UTC):%Y%m%dT%H%M%S}Z-{secrets.token_hex(4)}.jsonl"

    def _cut_back(self, path: Path, size: int) -> None:
        """A write that failed leaves no torn line and no empty file."""
        try:
            if size:
                os.truncate(path, size)
            else:
                path.unlink()
        except OSError:
            self._current = None  # so that a torn line is only ever a file's last

    def _remove_the_oldest(self) -> None:
        """Leaves room for one more segment."""
        kept = 0
        for path, status in self.files(PLAIN, COMPRESSED).items():
            kept += status.st_size
            if kept > self.limit_bytes * (1 - 1 / SEGMENTS):
                path.unlink(missing_ok=True)


def compress(path: Path) -> None:
    """Replaces a segment that has no writer with its whole lines, compressed. Workers may do so at once."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with path.open("rb") as plain, partial.open("wb") as file:
            written_at = os.fstat(plain.fileno()).st_mtime_ns
            with gzip.GzipFile("", "wb", LEVEL, file) as stream:
                while block := plain.read(BLOCK_BYTES) + plain.readline(BLOCK_BYTES):
                    stream.write(block[: block.rfind(b"\n") + 1])
                has_lines = stream.tell() > 0
            file.flush()
            os.fsync(file.fileno())
        if has_lines:
            os.utime(partial, ns=(written_at, written_at))  # which keeps its turn to be removed
            partial.replace(compressed(path))
        path.unlink()
    except FileNotFoundError:
        pass  # another worker was first, or it was the oldest
    finally:
        partial.unlink(missing_ok=True)
