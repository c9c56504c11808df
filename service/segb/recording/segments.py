"""The record's files. Each worker appends to its own, and any worker removes the oldest."""

import os
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

PATTERN = "decisions-*Z-*.jsonl"
SEGMENTS = 64  # that the limit holds


def is_segment(path: Path) -> bool:
    return path.match(PATTERN)


class Segments:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder, self._limit_bytes = folder, limit_bytes
        self._current: Path | None = None

    def append(self, lines: bytes) -> None:
        """On disk when it returns. After an error the next lines go to a new file, so that a torn line is
        only ever a file's last."""
        path, self._current = self._current or self._begin(), None
        with path.open("ab") as file:  # each time, since another worker may have removed it
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
            full = file.tell() >= self._limit_bytes / SEGMENTS
        if full:
            self._remove_the_oldest()
        else:
            self._current = path

    def _begin(self) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._remove_the_oldest()
        return self._folder / f"decisions-{datetime.now(UTC):%Y%m%dT%H%M%S}Z-{secrets.token_hex(4)}.jsonl"

    def _remove_the_oldest(self) -> None:
        """Leaves room for one more segment."""
        files = []
        for path in self._folder.glob(PATTERN):
            with suppress(FileNotFoundError):
                files.append((path.stat().st_mtime_ns, path.stat().st_size, path))
        kept = 0
        for _, size, path in sorted(files, reverse=True):
            kept += size
            if kept > self._limit_bytes * (1 - 1 / SEGMENTS):
                path.unlink(missing_ok=True)
