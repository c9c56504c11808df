"""The optimisation loop that every stage shares, with checkpoints that a killed run resumes from."""

import math
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from segb.errors import SegbError
from segb_training.data.stream import Stream
from segb_training.settings import Schedule
from segb_training.stages.episodes import Episodes
from segb_training.stages.team import Team

VALIDATIONS = 10  # in a stage
CHECKPOINT_SECONDS = 20
WARMUP_UPDATES = 100
GRADIENT_NORM = 1.0
WINDOWS_A_PART = 2**16  # drawn from one part of a large dataset, before the next is loaded
UPDATES_A_POINT = 10  # of a loss curve


@dataclass(frozen=True)
class Trainer:
    checkpoints: Path | None
    seed: int
    team: Team
    board: SummaryWriter | None = None

    @property
    def device(self) -> torch.device:
        return self.team.device

    @property
    def own_seed(self) -> int:
        """Each member of a team draws other data."""
        return self.seed + (self.team.rank << 32)

    def reseed(self, stage: str, update: int = -1) -> None:
        """Randomness depends on the stage and update alone, so a resumed run equals an unbroken one."""
        torch.manual_seed(zlib.crc32(f"{self.own_seed}/{stage}/{update}".encode()))

    def random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.own_seed, *purpose])

    def windows(self, stream: Stream[Episodes], schedule: Schedule, update: int, ticks: int) -> Episodes:
        """This member's share of an update's batch."""
        count = self.team.share_of(schedule.batch)
        return stream[update * count // WINDOWS_A_PART].windows(count, ticks, self.device)

    def plot(self, name: str, value: float, step: int) -> None:
        if self.board:
            self.board.add_scalar(name, value, step)

    def fit(
        self,
        stage: str,
        network: nn.Module,
        schedule: Schedule,
        loss: Callable[[int], Tensor],
        validation_loss: Callable[[], Tensor] | None = None,
    ) -> None:
        """Minimise `loss(update)`. With `validation_loss`, end on the weights that validated best."""
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimiser = torch.optim.AdamW(trained, weight_decay=schedule.weight_decay, fused=True)
        progress = _Progress(
            network, optimiser, self.checkpoints and self.checkpoints / f"{stage}.safetensors"
        )
        self.team.start_alike(network)
        saved_at = time.monotonic()
        bar = tqdm(desc=stage, initial=progress.done, total=schedule.updates, mininterval=2)
        for update in range(progress.done, schedule.updates):
            self.reseed(stage, update)
            optimiser.param_groups[0]["lr"] = _learning_rate(schedule, update)
            network.train()
            optimiser.zero_grad()
            value = loss(update)
            if not value.isfinite():
                raise SegbError(
                    f"The {stage} loss is not finite at update {update}. Lower its learning rate."
                )
            torch.autograd.backward(value)
            self.team.average_gradients(trained)
            norm = nn.utils.clip_grad_norm_(trained, GRADIENT_NORM, foreach=True)
            optimiser.step()
            progress.done = update + 1
            bar.update()
            if update % UPDATES_A_POINT == 0:
                self.plot(f"{stage}/loss", value.item(), update)
                self.plot(f"{stage}/gradient_norm", norm.item(), update)

            last = progress.done == schedule.updates
            if validation_loss and (last or progress.done % math.ceil(schedule.updates / VALIDATIONS) == 0):
                self.reseed(stage)
                network.eval()
                with torch.no_grad():
                    validated = self.team.broadcast(float(validation_loss()))
                self.plot(f"{stage}/validation_loss", validated, update)
                progress.keep_if_best(validated)
                bar.set_postfix(loss=value.item(), validation=validated, refresh=False)
            if self.team.leads and (last or time.monotonic() - saved_at > CHECKPOINT_SECONDS):
                progress.save()
                saved_at = time.monotonic()
        bar.close()
        if progress.best:
            network.load_state_dict(progress.best)
        network.eval()


def _learning_rate(schedule: Schedule, update: int) -> float:
    warmup = min(1.0, (update + 1) / min(WARMUP_UPDATES, schedule.updates / 10 + 1))
    return schedule.learning_rate * warmup * (0.51 + 0.49 * math.cos(math.pi * update / schedule.updates))


class _Progress:
    """A stage's whole state, in one safetensors file."""

    def __init__(self, network: nn.Module, optimiser: torch.optim.Optimizer, path: Path | None) -> None:
        self._network, self._optimiser, self._path = network, optimiser, path
        self.done, self._best_loss = 0, math.inf
        self.best: dict[str, Tensor] = {}
        if path and path.exists():
            self._load(path)

    def keep_if_best(self, loss: float) -> None:
        if loss < self._best_loss:
            self._best_loss = loss
            self.best = {name: value.clone() for name, value in self._network.state_dict().items()}

    def save(self) -> None:
        if not self._path:
            return
        parts = {
            "network": self._network.state_dict(),
            "best": self.best,
            "progress": {
                "done": torch.tensor(self.done),
                "loss": torch.tensor(self._best_loss, dtype=torch.float64),
            },
            **{str(index): state for index, state in self._optimiser.state_dict()["state"].items()},
        }
        self._path.parent.mkdir(parents=True, exist_ok=True)
        partial = self._path.with_suffix(".partial")
        save_file({f"{part}/{name}": value for part in parts for name, value in parts[part].items()}, partial)
        partial.replace(self._path)

    def _load(self, path: Path) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for key, value in load_file(path).items():
            part, name = key.split("/")
            parts.setdefault(part, {})[name] = value
        self._network.load_state_dict(parts.pop("network"))
        self.best = parts.pop("best", {})
        progress = parts.pop("progress")
        self.done, self._best_loss = int(progress["done"]), float(progress["loss"])
        state = {int(index): values for index, values in parts.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})
