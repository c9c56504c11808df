"""What the service needs of a store: values by key, changed only by compare-and-set."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import quote, unquote

from segb.history.codec import CHECKSUM_BYTES

HISTORY_PREFIX = "segb:history:"
PAGE = 64  # keys


class StoreError(Exception):
    """The store failed, and a write may or may not have landed. The message holds no secret."""


class WriteRefusedError(StoreError):
    """The write is known not to have landed."""


@dataclass(frozen=True)
class Change:
    key: str
    old: bytes  # as it was read
    new: bytes
    expires: bool = True

    @property
    def expected_checksum(self) -> bytes:
        return self.old[:CHECKSUM_BYTES]


class Store(Protocol):
    """Each call is one round trip. An absent or expired value reads as no bytes."""

    @property
    def name(self) -> str: ...

    def shard(self, key: str) -> str:
        """Keys of different shards are not batched together, so that one shard's fault spares the rest."""

    async def read(self, keys: Sequence[str]) -> Sequence[bytes]: ...

    async def swap(self, changes: Sequence[Change]) -> Sequence[bytes | WriteRefusedError | None]:
        """For each change: None if it was written, or else the value that another writer put there first."""

    async def delete(self, key: str) -> None: ...

    def history_keys(self) -> AsyncIterator[list[str]]:
        """Every history's key at least once, a page at a time."""

    async def close(self) -> None: ...


def history_key(campaign_id: str, period_id: str) -> str:
    """Escaping keeps any two pairs apart, and keeps an id's braces from choosing a Redis Cluster slot."""
    campaign, period = (quote(name, safe="", errors="surrogatepass") for name in (campaign_id, period_id))
    return f"{HISTORY_PREFIX}{campaign}:{period}"


def history_ids(key: str) -> tuple[str, str]:
    campaign, _, period = key.removeprefix(HISTORY_PREFIX).partition(":")
    return unquote(campaign), unquote(period)
