"""Campaigns' memories in the pipeline. Only a period's first request and its close touch one.

Remembering a period twice changes nothing, so a write may be repeated, and may land without its history's.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from segb.bidding.memory import Memory, begin, recall, remember
from segb.serving.histories import Histories
from segb.storage import memory_codec
from segb.storage.history import Placed, records_of
from segb.storage.memory_codec import StoredMemory
from segb.storage.store import Change, StoreError, history_key, memory_key

KEPT_SECONDS = 45 * 24 * 3600  # after the last write, which outlasts the 30 days of late conversions


class Memories:
    """One batch's view of them. A memory that cannot be read counts as empty, and is left as it is."""

    def __init__(self, histories: Histories, deadline: float) -> None:
        self._histories, self._deadline = histories, deadline
        self._stored: dict[str, bytes | None] = {}

    async def fetch(self, keys: Sequence[str]) -> None:
        missing = list({key: None for key in keys if key not in self._stored})
        self._stored |= await self._read(missing)

    async def update(self, requests: Sequence[Placed]) -> list[Change]:
        """Gives each new period its prior. Returns the changes to write; no two requests share a campaign."""
        keys = [memory_key(request.bid.campaign_id, request.bid.period_id) for request in requests]
        await self.fetch(keys)
        readable = {
            key: (request, stored)
            for key, request in zip(keys, requests, strict=True)
            if (value := self._stored[key]) is not None
            and (stored := self._histories.decode_as(memory_codec.decode, value)) is not None
        }
        closing = {key: pair for key, pair in readable.items() if pair[0].closes}
        beginning = {key: pair for key, pair in readable.items() if key not in closing}
        updated = self._close(closing) | await self._begin(beginning)
        changes = (
            Change(
                key, self._stored[key] or b"", memory_codec.encode(stored), seconds=_life(readable[key][0])
            )
            for key, stored in updated.items()
        )
        return [change for change in changes if change.new != change.old]

    async def write(self, requests: Sequence[Placed], changes: Sequence[Change]) -> None:
        """A change that another writer overtakes is made again on top of theirs."""
        by_key = {memory_key(each.bid.campaign_id, each.bid.period_id): each for each in requests}
        while changes:
            overtaken = []
            for shard in self._histories.by_shard(list(changes), lambda change: change.key):
                with suppress(StoreError):
                    for change, theirs in zip(
                        shard, await self._histories.swap(shard, self._deadline), strict=True
                    ):
                        if isinstance(theirs, bytes):
                            overtaken.append(by_key[change.key])
                        self._stored[change.key] = (
                            change.new if theirs is None else theirs if isinstance(theirs, bytes) else None
                        )
            changes = await self.update(overtaken) if overtaken else []

    def _close(self, closing: dict[str, tuple[Placed, StoredMemory]]) -> dict[str, StoredMemory]:
        if not closing:
            return {}
        requests, stored = zip(*closing.values(), strict=True)
        names = [request.bid.period_id for request in requests]
        memory = remember(Memory.join([each.memory for each in stored]), records_of(requests), names)
        still_open = (
            "" if each.open_period == name else each.open_period
            for each, name in zip(stored, names, strict=True)
        )
        return dict(zip(closing, map(StoredMemory, memory.apart(), still_open), strict=True))

    async def _begin(self, beginning: dict[str, tuple[Placed, StoredMemory]]) -> dict[str, StoredMemory]:
        if not beginning:
            return {}
        requests, stored = zip(*beginning.values(), strict=True)
        names = [request.bid.period_id for request in requests]
        memory = begin(Memory.join(await self._with_unclosed(requests, stored)), names)
        priors = recall(memory, np.array([request.values for request in requests]), names)
        for request, prior in zip(requests, priors.astype("<f4"), strict=True):
            request.prior = prior.tobytes()
        return dict(zip(beginning, map(StoredMemory, memory.apart(), names), strict=True))

    async def _with_unclosed(
        self, requests: Sequence[Placed], stored: Sequence[StoredMemory]
    ) -> list[Memory]:
        """A period that was never closed is remembered from its history, if that is still there."""
        keys = {
            row: history_key(request.bid.campaign_id, each.open_period)
            for row, (request, each) in enumerate(zip(requests, stored, strict=True))
            if each.open_period not in ("", request.bid.period_id)
        }
        values, memories = await self._read(list(keys.values())), [each.memory for each in stored]
        histories = {row: self._histories.decode(values[key] or b"") for row, key in keys.items()}
        if latest := {
            row: history.as_request() for row, history in histories.items() if history and history.latest
        }:
            names = [stored[row].open_period for row in latest]
            memory = remember(
                Memory.join([memories[row] for row in latest]), records_of(list(latest.values())), names
            )
            for row, each in zip(latest, memory.apart(), strict=True):
                memories[row] = each
        return memories

    async def _read(self, keys: list[str]) -> dict[str, bytes | None]:
        values: dict[str, bytes | None] = dict.fromkeys(keys)

        async def read(shard: list[str]) -> None:
            with suppress(StoreError):
                values.update(zip(shard, await self._histories.read(shard, self._deadline), strict=True))

        if keys:
            await asyncio.gather(*map(read, self._histories.by_shard(keys, str)))
        return values


def _life(request: Placed) -> float | None:
    """A replay's memory lasts as its histories do."""
    return None if request.bid.is_replay else KEPT_SECONDS
