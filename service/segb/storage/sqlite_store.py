"""Histories in one SQLite file, shared by the workers of one machine."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar

from segb.errors import SegbError
from segb.storage.codec import CHECKSUM_BYTES
from segb.storage.store import PAGE, Change, StoreError, WriteRefusedError

FILE_NAME = "history.sqlite3"
SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS histories (key TEXT PRIMARY KEY, expires_at REAL NOT NULL, value BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS histories_by_expiry ON histories (expires_at);
CREATE TABLE IF NOT EXISTS older (key TEXT NOT NULL, value BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS older_by_key ON older (key);
CREATE TRIGGER IF NOT EXISTS older_goes_too AFTER DELETE ON histories
    BEGIN DELETE FROM older WHERE key = old.key; END;
"""
SELECT = "SELECT CAST(value AS BLOB) FROM histories WHERE key = ? AND expires_at > ?"
KEYS_AFTER = "SELECT key FROM histories WHERE key > ? AND key < ? ORDER BY key LIMIT ?"
REPLACE = "REPLACE INTO histories VALUES (?, ?, ?)"
PURGE = "DELETE FROM histories WHERE rowid IN (SELECT rowid FROM histories WHERE expires_at <= ? LIMIT ?)"

Result = TypeVar("Result")


class SqliteStore:
    is_sharded = False

    def __init__(self, folder: Path, ttl_seconds: float, lock_wait_seconds: float) -> None:
        path = folder / FILE_NAME
        self.name, self.address = str(path), str(path.resolve())
        self._ttl_seconds = ttl_seconds
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path)) as database:
                database.executescript(SCHEMA)
            # Two connections, so that a read never waits behind a write's lock or checkpoint.
            self._reader = _Connection(path, lock_wait_seconds)
            self._writer = _Connection(path, lock_wait_seconds)
        except (OSError, sqlite3.Error) as error:
            raise SegbError(f"Cannot keep history in {path}: {error}. Choose another --state-dir.") from error

    def shard(self, key: str) -> str:
        return ""

    async def read(self, keys: Sequence[str]) -> list[bytes]:
        return await self._reader.run(lambda database: [_select(database, key) for key in keys])

    async def read_older(self, key: str) -> bytes:
        query = "SELECT value FROM older WHERE key = ? ORDER BY rowid"
        return await self._reader.run(
            lambda database: b"".join(row[0] for row in database.execute(query, [key]))
        )

    async def swap(self, changes: Sequence[Change]) -> Sequence[bytes | WriteRefusedError | None]:
        try:
            return await self._writer.run(lambda database: self._swap(database, changes))
        except StoreError as error:  # the transaction was rolled back
            return [WriteRefusedError(str(error)) for _ in changes]

    async def put(self, key: str, value: bytes, seconds: float) -> None:
        await self._writer.run(
            lambda database: database.execute(REPLACE, (key, time.time() + seconds, value)).rowcount
        )

    async def delete(self, key: str) -> None:
        await self._writer.run(
            lambda database: database.execute("DELETE FROM histories WHERE key = ?", [key]).rowcount
        )

    async def keys(self, prefix: str) -> AsyncIterator[list[str]]:
        page = [prefix]
        while page := await self._reader.run(partial(_keys_after, page[-1], prefix)):
            yield page

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()

    def _swap(self, database: sqlite3.Connection, changes: Sequence[Change]) -> list[bytes | None]:
        results: list[bytes | None] = []
        with database:
            database.execute("BEGIN IMMEDIATE")
            now = time.time()
            for change in changes:
                current = _select(database, change.key)
                if current[:CHECKSUM_BYTES] == change.old[:CHECKSUM_BYTES]:
                    seconds = self._ttl_seconds if change.seconds is None else change.seconds
                    database.execute(REPLACE, (change.key, now + seconds, change.new))
                    if change.older:
                        database.execute("INSERT INTO older VALUES (?, ?)", (change.key, change.older))
                    results.append(None)
                else:
                    results.append(current)
            database.execute(PURGE, (now, 2 * len(changes)))  # faster than rows are added, and never long
        return results


class _Connection:
    """A connection with a thread of its own, which keeps SQLite off the event loop."""

    def __init__(self, path: Path, lock_wait_seconds: float) -> None:
        self._database = sqlite3.connect(
            path, timeout=lock_wait_seconds, isolation_level=None, check_same_thread=False
        )
        self._database.execute("PRAGMA synchronous = NORMAL")  # a commit outlives a kill, without an fsync
        self._thread = ThreadPoolExecutor(1, "sqlite")

    async def run(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, self._database)
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error

    async def close(self) -> None:
        await self.run(sqlite3.Connection.close)
        self._thread.shutdown()


def _keys_after(last: str, prefix: str, database: sqlite3.Connection) -> list[str]:
    return [key for (key,) in database.execute(KEYS_AFTER, (last, f"{prefix}\x7f", PAGE))]


def _select(database: sqlite3.Connection, key: str) -> bytes:
    row = database.execute(SELECT, (key, time.time())).fetchone()
    return row[0] if row else b""
