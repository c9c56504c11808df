"""Finished pieces of work, each in a file. A killed run loses only those that it was in the middle of."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from safetensors.torch import load_file, save_file
from torch import nn

Notes = dict[str, Any]
Json = TypeVar("Json")


@dataclass(frozen=True)
class WorkCache:
    """Workers share it. Of two that need the same piece, one makes it and the other waits."""

    folder: Path

    def under(self, name: str) -> "WorkCache":
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        return WorkCache(self.folder / name)

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}.json").exists()

    def pieces(self) -> dict[str, Any]:
        return {path.stem: json.loads(path.read_text()) for path in sorted(self.folder.glob("*.json"))}

    def once(self, name: str, make: Callable[[], Json]) -> Json:
        path = self.folder / f"{name}.json"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                partial = path.with_suffix(".partial")
                partial.write_text(json.dumps(make()))
                partial.replace(path)
        made: Json = json.loads(path.read_text())
        return made

    def fit(self, name: str, network: nn.Module, train: Callable[[], tuple[nn.Module, Notes]]) -> Notes:
        """Give `network` the weights of the one that `train` returns. The notes gain its CPU `seconds`."""
        weights = self.folder / f"{name}.safetensors"

        def make() -> Notes:
            began = time.process_time()
            trained, notes = train()
            save_file({key: value.clone() for key, value in trained.state_dict().items()}, weights)
            return notes | {"seconds": time.process_time() - began}

        notes = self.once(name, make)
        network.load_state_dict(load_file(weights))
        return notes
