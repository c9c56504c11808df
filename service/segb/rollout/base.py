"""Whose `--model` is the rollout's base.

Each worker keeps a short-lived key for its `--model`. The base stands for as long as its key does, and then
passes to a worker that is running. So a restart changes it, a rolling update changes it once the last old
replica has gone, and one stray replica changes nothing.
"""

import asyncio
import logging
import os
import time
from contextlib import suppress
from urllib.parse import quote

from segb.errors import SegbError
from segb.rollout.registry import ModelRegistry, RegistryError
from segb.rollout.state import Base
from segb.rollout.stored import StoredRollout
from segb.storage.store import Store, StoreError

BEAT_SECONDS = 0.5
KEY_SECONDS = 2.0
PATIENCE_SECONDS = 10.0  # a stall or an outage lets a key expire too

logger = logging.getLogger(__name__)


class BaseClaim:
    """Its methods raise StoreError if the store takes no writes."""

    def __init__(self, version: str, store: Store, rollout: StoredRollout, registry: ModelRegistry) -> None:
        self._version, self._store, self._rollout, self._registry = version, store, rollout, registry
        self._held_at = time.monotonic()

    async def start(self) -> None:
        """Waits to learn whether the base's key is still being renewed, or was left by a stopped server."""
        await self._beat()
        first = sign = await self._rival()
        give_up = time.monotonic() + 2 * KEY_SECONDS
        while sign and sign == first and time.monotonic() < give_up:
            await asyncio.sleep(BEAT_SECONDS / 5)
            await self._beat()
            sign = await self._rival()
        if not sign:
            await self._take_over()

    async def renew(self) -> None:
        try:
            await self._beat()
            if await self._rival() or self._rollout.latest.base == self._version:
                self._held_at = time.monotonic()
            elif time.monotonic() > self._held_at + PATIENCE_SECONDS:
                await self._take_over()
        except StoreError:
            self._held_at = time.monotonic()
            raise

    async def _beat(self) -> None:
        await self._store.put(_key(self._version), os.urandom(8), KEY_SECONDS)

    async def _rival(self) -> bytes:
        """The latest sign of life from the base's workers, if the base is another model."""
        base = self._rollout.latest.base
        return b"" if base in ("", self._version) else (await self._store.read([_key(base)]))[0]

    async def _take_over(self) -> None:
        old = self._rollout.latest
        if old.base == self._version or not self._rollout.known:
            return
        if old.split and not old.deployed and await asyncio.to_thread(self._registry.holds, old.serving):
            return  # an arm keeps its model to the end
        await self._rollout.copy()
        with suppress(RegistryError, SegbError):  # the next copy reports it
            await asyncio.to_thread(self._registry.keep, [Base(version=self._version)])
        stored = await self._rollout.read()
        # One generation on, and not by the clock: a start on an emptied store must not outrank a command.
        new = old.model_copy(update={"base": self._version, "generation": old.generation + 1})
        if self._rollout.latest == old and await self._rollout.replace(stored, new) and old.base:
            logger.info("No replica has the --model %s any more, so %s takes its place", old.base, new.base)


def _key(version: str) -> str:
    return f"segb:started-with:{quote(version, safe='')}"
