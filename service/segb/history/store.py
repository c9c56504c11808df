"""What the service needs of a store: values by key, changed only by compare-and-set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import quote

from segb.history.codec import CHECKSUM_BYTES


class StoreError(Exception):
    """The store failed, and a write may or may not have landed. The message holds no secret."""


class WriteRefusedError(StoreError):
    """The write is known not to have landed."""


@dataclass(frozen=True)
class Change:
    key: str
    old: bytes  # as it was read
    new: bytes

    @property
    def expected_checksum(self) -> bytes:
        return self.old[:CHECKSUM_BYTES]


class Store(Protocol):
    """Each call is one round trip. An absent or expired value reads as no bytes."""

    @property
    def name(self) -> str: ...

    async def read(self, keys: Sequence[str]) -> Sequence[bytes]: ...

    async def swap(self, changes: Sequence[Change]) -> Sequence[bytes | WriteRefusedError | None]:
        """For each change: None if it was written, or else the value that another writer put there first."""

    async def delete(self, key: str) -> None: ...

    async def close(self) -> None: ...


def history_key(campaign_id: str, period_id: str) -> str:
    """Escaping keeps any two pairs apart, and keeps an id's braces from choosing a Redis Cluster slot."""
    campaign, period = (quote(name, safe="", errors="surrogatepass") for name in (campaign_id, period_id))
    return f"segb:history:{campaign}:{period}"
