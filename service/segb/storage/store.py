"""What the service needs of a store: values by key, changed by compare-and-set."""

import re
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, Protocol
from urllib.parse import quote, unquote

HISTORY_PREFIX = "segb:history:"
OUTCOME_PREFIX = "segb:outcome:"
MEMORY_PREFIX = "segb:memory:"
_REPLAY = re.compile(r"replay:([0-9a-f]{8}:)?")
PAGE = 64  # keys
_IS_PLAIN = re.compile(r"[A-Za-z0-9_.~-]*").fullmatch  # `quote` takes five times as long to find that out


class StoreError(Exception):
    """The store failed, and a write may or may not have landed. The message holds no secret."""


class WriteRefusedError(StoreError):
    """The write is known not to have landed."""


class Change(NamedTuple):
    key: str
    old: bytes  # as it was read
    new: bytes
    older: bytes | None = None  # to append to a second value, which lives and dies with this one
    seconds: float | None = None  # to live, which may be infinite. None is a history's time
    urgent: bool = False  # a full store takes it too


class Store(Protocol):
    """Each call is one round trip. An absent or expired value reads as no bytes."""

    @property
    def name(self) -> str: ...

    @property
    def address(self) -> str:
        """What tells it from other stores, even once it has been emptied. It holds no secret."""

    @property
    def is_sharded(self) -> bool: ...

    def shard(self, key: str) -> str:
        """Keys of different shards are not batched together, so that one shard's fault spares the rest."""

    async def read(self, keys: Sequence[str]) -> Sequence[bytes]: ...

    async def read_older(self, key: str) -> bytes:
        """All that changes to `key` have appended."""

    async def swap(self, changes: Sequence[Change]) -> Sequence[bytes | WriteRefusedError | None]:
        """For each change: None if it was written, or else the value that another writer put there first."""

    async def put(self, key: str, value: bytes, seconds: float) -> None:
        """Write over whatever is there."""

    async def delete(self, key: str) -> None: ...

    def keys(self, prefix: str) -> AsyncIterator[list[str]]:
        """Every key with this prefix at least once, a page at a time."""

    async def close(self) -> None: ...


def history_key(campaign_id: str, period_id: str) -> str:
    """Escaping keeps any two pairs apart, and keeps an id's braces from choosing a Redis Cluster slot."""
    return f"{HISTORY_PREFIX}{_escaped(campaign_id)}:{_escaped(period_id)}"


def _escaped(name: str) -> str:
    return name if _IS_PLAIN(name) else quote(name, safe="", errors="surrogatepass")


def memory_key(campaign_id: str, period_id: str = "") -> str:
    """A replay has a memory of its own, and so has each run of one."""
    replay = _REPLAY.match(period_id)
    return f"{MEMORY_PREFIX}{_escaped(campaign_id)}" + (f":{replay[0]}" if replay else "")


def outcome_key(key: str) -> str:
    """Where the outcome of the history at `key` is kept."""
    return OUTCOME_PREFIX + key.removeprefix(HISTORY_PREFIX)


def history_ids(key: str) -> tuple[str, str]:
    """The campaign and period of a history's key, or of an outcome's."""
    campaign, period = key.split(":")[-2:]
    return unquote(campaign), unquote(period)
