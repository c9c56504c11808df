"""The processes that train one model together under `torchrun`. A lone process is a team of one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
from torch import Tensor, distributed, nn

PATIENCE = timedelta(hours=2)  # one process may be loading a part or exporting while the others wait


@dataclass(frozen=True)
class Team:
    """Each member draws its own data, and gradients are averaged. The first one speaks and writes."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def description(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"
        return f"{name}, in {self.size} processes" if self.size > 1 else name

    def share_of(self, count: int) -> int:
        return -(-count // self.size)

    def start_alike(self, network: nn.Module) -> None:
        if self.size > 1:
            for tensor in network.state_dict().values():
                distributed.broadcast(tensor, 0)

    def average_gradients(self, parameters: Sequence[Tensor]) -> None:
        """By hand, since a stage's loss calls a network's parts, which DistributedDataParallel would miss."""
        if self.size > 1:
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            joined = torch.cat([gradient.flatten() for gradient in gradients])
            distributed.all_reduce(joined)
            means = torch.split(joined / self.size, [gradient.numel() for gradient in gradients])
            for gradient, mean in zip(gradients, means, strict=True):
                gradient.copy_(mean.view_as(gradient))

    def broadcast(self, value: float) -> float:
        """The first member's value, so that all take the same turn."""
        if self.size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.broadcast(shared, 0)
        return float(shared)


@contextmanager
def join_team() -> Iterator[Team]:
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if on_gpu else torch.device("cpu")
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield Team(device)
        return
    if on_gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=PATIENCE)
    try:
        team = Team(device, distributed.get_rank(), distributed.get_world_size())
        if team.leads:
            yield team
        else:
            with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
                yield team
    finally:
        distributed.destroy_process_group()
