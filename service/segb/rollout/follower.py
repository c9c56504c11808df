"""Keeps one worker's lineup in step with the rollout in the store, and carries out commands."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from segb.errors import SegbError
from segb.history.codec import CorruptError, NewerFormatError
from segb.history.store import Change, Store, StoreError, WriteRefusedError
from segb.rollout import record
from segb.rollout.commands import Command, ConflictError
from segb.rollout.lineup import Lineup
from segb.rollout.shelf import Shelf, ShelfError
from segb.rollout.state import Rollout, Shelved
from segb.serving.inference import Inference
from segb.serving.metrics import Metrics

POLL_SECONDS = 0.25
RETRY_SECONDS = 5.0  # between tries at a bundle that does not load

logger = logging.getLogger(__name__)


class Follower:
    """Until it knows what to serve and has loaded that, the pacing controller decides: the start model
    may be the very one that an operator has taken out of service."""

    def __init__(
        self,
        start: Inference,
        chosen: bool,
        store: Store,
        shelf: Shelf,
        load: Callable[[Shelved], Inference],
        metrics: Metrics,
    ) -> None:
        """`chosen` says that the start model was named, and is not the default."""
        self.lineup = Lineup(start, controller_reason="rollout_unknown")
        self._chosen, self._store, self._load, self._metrics = chosen, store, load, metrics
        self._shelf = shelf
        self._latest = Rollout()  # as stored
        with suppress(CorruptError, NewerFormatError):
            self._latest = record.decode(shelf.kept_rollout())
        self._known = self._ever_applied = False
        self._loaded: dict[Shelved, Inference] = {}
        self._failed_at: dict[Shelved, float] = {}
        self._turn = asyncio.Lock()  # or a read that a write overtakes would look like a loss

    @property
    def wanted(self) -> Rollout:
        return self._latest.started_with(self.lineup.start.model.version, self._chosen)

    @property
    def in_step(self) -> bool:
        wanted = self.wanted
        return self._known and self.lineup.rollout == wanted and self.lineup.loaded.keys() == wanted.running

    async def catch_up(self) -> None:
        await self._poll()
        await self._load_wanted()

    async def follow(self) -> None:
        """Two loops, so that a slow load never delays the switch."""

        async def repeat(work: Callable[[], Awaitable[None]]) -> None:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                try:
                    await work()
                except Exception:
                    logger.exception("Following the rollout failed")

        await asyncio.gather(repeat(self._poll), repeat(self._load_wanted))

    async def refresh(self) -> bytes:
        """Read the rollout, and put this worker's back if the store has lost it. Returns what is stored."""
        async with self._turn:
            return await self._refresh()

    async def command(self, command: Command, admit: Callable[[Inference], None]) -> None:
        """Nothing is written unless each model that the command brings in loads here, and passes `admit`."""
        while True:  # again only if another command was first
            stored = await self.refresh()
            latest, before = self._latest, self.wanted
            after = command.apply(before)
            arrived = {}
            for model in (after.deciding - before.deciding) | (after.running - before.running):
                arrived[model] = await asyncio.to_thread(self._load, model)
                await asyncio.to_thread(admit, arrived[model])
            after = after.to_store(latest, before)
            async with self._turn:
                if not await self._write(stored, after):
                    continue
                self._latest, self._known = after, True
            self._loaded |= arrived
            self._publish()
            logger.info("Rollout command: %s", command.action, extra={"command": command.model_dump()})
            try:
                await asyncio.to_thread(self._shelf.keep_rollout, record.encode(after))
            except ShelfError as error:
                logger.warning("The rollout has no copy outside the store: %s", error)
            return

    async def _poll(self) -> None:
        try:
            await self.refresh()
        except ConflictError:
            self._metrics.store_up.set(1)
        except StoreError:
            self._metrics.store_up.set(0)
            self._publish()
        else:
            self._metrics.store_up.set(1)

    async def _refresh(self) -> bytes:
        (stored,) = await self._store.read([record.KEY])
        try:
            theirs = record.decode(stored)
        except NewerFormatError:
            self._known = False
            self._publish()
            raise ConflictError("A later version of segb wrote the rollout. Finish the upgrade.") from None
        except CorruptError:
            theirs = None
        if theirs and theirs.generation >= self._latest.generation:
            self._latest = theirs
        elif self._latest.generation:
            with suppress(WriteRefusedError):
                if await self._write(stored, self._latest):
                    logger.warning("The store had lost the rollout, so this worker wrote it back")
                    stored = record.encode(self._latest)
        self._known = bool(theirs or self._latest.generation)
        self._publish()
        return stored

    async def _write(self, stored: bytes, rollout: Rollout) -> bool:
        new = record.encode(rollout)
        (theirs,) = await self._store.swap([Change(record.KEY, stored, new, expires=False)])
        if isinstance(theirs, WriteRefusedError):
            raise theirs
        return theirs in (None, new)

    async def _load_wanted(self) -> None:
        for model in self._due(self.wanted.running - self._loaded.keys()):
            try:
                inference = await asyncio.to_thread(self._load, model)
            except SegbError as error:
                self._failed_at[model] = time.monotonic()
                logger.error("Cannot load %s: %s", model.version, error)
            else:
                self._loaded[model] = inference
                self._publish()

    def _due(self, models: Iterable[Shelved]) -> list[Shelved]:
        recent = time.monotonic() - RETRY_SECONDS
        self._failed_at = {model: at for model, at in self._failed_at.items() if at > recent}
        return [model for model in models if model not in self._failed_at]

    def _publish(self) -> None:
        """Serve the wanted rollout if its deciding models are loaded, and the last such one if not."""
        wanted, lineup = self.wanted, self.lineup
        if self._known and wanted.deciding <= self._loaded.keys():
            self._ever_applied = True
            running = {model: self._loaded[model] for model in wanted.running & self._loaded.keys()}
            if len(running) < len(self._loaded):
                asyncio.get_running_loop().call_later(1, gc.collect)  # a model's queues refer to each other
            self._loaded = dict(running)
            lineup = replace(lineup, rollout=wanted, loaded=running)
        reasons = {
            "rollout_unknown": not self._known,
            "controller_switch": wanted.controller,
            "model_unavailable": not self._ever_applied,
        }
        lineup = replace(lineup, controller_reason=next((name for name in reasons if reasons[name]), ""))
        changed, self.lineup = lineup != self.lineup, lineup
        if changed:
            versions = {role: inference.model.version for role, inference in lineup.roles.items()}
            controller = lineup.controller_reason or None
            note = f" (the pacing controller decides: {controller})" if controller else ""
            logger.info(
                "Serving %s%s", versions["serving"], note, extra=versions | {"controller": controller}
            )
        self._metrics.show_models({role: inference.model for role, inference in lineup.roles.items()})
        self._metrics.controller_switch.set(wanted.controller)
        self._metrics.split_share.set(lineup.rollout.split.share if lineup.rollout.split else 0)
        self._metrics.rollout_behind.set(not self.in_step)
