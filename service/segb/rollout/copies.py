"""A copy of each store's rollout in the models folder, for when the store is emptied while no worker runs."""

import hashlib
from contextlib import suppress
from pathlib import Path

from segb.rollout import codec
from segb.rollout.registry import ModelRegistry
from segb.rollout.state import Rollout
from segb.storage.codec import CorruptError, NewerFormatError

UNCLAIMED = "rollout"  # segb 0.1's copy, which does not say what store it came from
DIGITS = 16


class Copies:
    def __init__(self, registry: ModelRegistry, store_address: str) -> None:
        digest = hashlib.sha256(store_address.encode(errors="replace")).hexdigest()[:DIGITS]
        self._registry = registry
        self._own, self._unclaimed = registry.folder / f"rollout-{digest}", registry.folder / UNCLAIMED

    def read(self) -> Rollout | None:
        return _read(self._own) or _read(self._unclaimed)

    def keep(self, rollout: Rollout) -> None:
        """The first store that is seen to hold the unclaimed copy's rollout claims it."""
        with self._registry.scratch() as scratch:
            (scratch / "copy").write_bytes(codec.encode(rollout))
            (scratch / "copy").replace(self._own)
            if _read(self._unclaimed) == rollout:
                self._unclaimed.unlink(missing_ok=True)
        self._registry.keep(rollout.reachable)

    def tidy_registry(self, rollout: Rollout) -> None:
        """Spares what any store's rollout can reach. If a copy is unreadable, that could be anything."""
        folder, used = self._registry.folder, rollout.reachable
        for path in [*folder.glob(f"rollout-{'[0-9a-f]' * DIGITS}"), *folder.glob(UNCLAIMED)]:
            if not (copy := _read(path)):
                return
            used |= copy.reachable
        self._registry.tidy(used)


def _read(path: Path) -> Rollout | None:
    with suppress(OSError, CorruptError, NewerFormatError):
        return codec.decode(stored) if (stored := path.read_bytes()) else None
    return None
