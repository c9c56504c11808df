"""The rollout in the store, which is the one truth. A worker puts it back if the store loses it."""

import asyncio
import logging
import math
import time
from contextlib import suppress

from segb.errors import SegbError
from segb.rollout import codec
from segb.rollout.commands import ConflictError
from segb.rollout.copies import Copies
from segb.rollout.registry import SPARE_SECONDS, RegistryError
from segb.rollout.state import Rollout
from segb.storage.codec import CorruptError, NewerFormatError
from segb.storage.store import Change, Store, WriteRefusedError

logger = logging.getLogger(__name__)


class StoredRollout:
    def __init__(self, store: Store, copies: Copies) -> None:
        self.latest = Rollout()
        self.known = False  # whether `latest` can be trusted
        self._store, self._copies = store, copies
        self._copied, self._copied_at = self.latest, -math.inf
        self._turn = asyncio.Lock()  # or a read that a write overtakes would look like a loss
        self._copying = asyncio.Lock()

    async def read(self) -> bytes:
        """Brings `latest` up to date. Returns what is stored, for `replace`."""
        async with self._turn:
            (stored,) = await self._store.read([codec.KEY])
            try:
                theirs = codec.decode(stored)
            except NewerFormatError:
                self.known = False
                raise ConflictError(
                    "A later version of segb wrote the rollout. Finish the upgrade."
                ) from None
            except CorruptError:
                theirs = None
            if not (stored and theirs) and not self.known:  # a copy never replaces a readable rollout
                copy = await asyncio.to_thread(self._copies.read)
                self.latest = copy or self.latest
            if theirs and theirs.generation >= self.latest.generation:
                self.latest = theirs
            elif self.latest.generation:
                with suppress(WriteRefusedError):
                    if await self._swap(stored, self.latest):
                        logger.warning("The store had lost the rollout, so this worker wrote it back")
                        stored = codec.encode(self.latest)
            self.known = bool(theirs or self.latest.generation)
            return stored

    async def replace(self, stored: bytes, rollout: Rollout) -> bool:
        """False if another writer was first."""
        async with self._turn:
            if written := await self._swap(stored, rollout):
                self.latest, self.known = rollout, True
            return written

    async def copy(self) -> None:
        """After each change, and often enough that its bundles never look unused."""
        async with self._copying:
            due = self.latest != self._copied or time.monotonic() > self._copied_at + SPARE_SECONDS / 4
            if due and self.known and self.latest.generation:
                self._copied, self._copied_at = self.latest, time.monotonic()
                try:
                    await asyncio.to_thread(self._copies.keep, self.latest)
                except (RegistryError, SegbError) as error:
                    logger.warning("The rollout has no whole copy outside the store: %s", error)

    async def _swap(self, stored: bytes, rollout: Rollout) -> bool:
        change = Change(codec.KEY, stored, codec.encode(rollout), seconds=math.inf, urgent=True)
        return await swapped(self._store, change)


async def swapped(store: Store, change: Change) -> bool:
    """Whether the change is written, by this try or by one whose reply was lost."""
    (theirs,) = await store.swap([change])
    if isinstance(theirs, WriteRefusedError):
        raise theirs
    return theirs in (None, change.new)
