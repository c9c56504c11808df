"""A plan as a network reads and writes it: the next state's change from the present one, and the outlook."""

import torch
from torch import Tensor, nn

from segb.bidding.features import INDEX, OUTLOOK, PLANNED

COLUMNS = [INDEX[name] for name in PLANNED]
LIMIT = 6.0
OUTLOOK_SCALE = 0.15


def planned_names(outlook: bool) -> tuple[str, ...]:
    return (*PLANNED, *OUTLOOK) if outlook else PLANNED


class Changes(nn.Module):
    scale: Tensor
    columns: Tensor

    def __init__(self, outlook: bool) -> None:
        super().__init__()
        self.size = len(planned_names(outlook))
        self.register_buffer("scale", torch.full([self.size], OUTLOOK_SCALE))
        # A tensor moves to the GPU with the network. A list would be copied there on each call.
        self.register_buffer("columns", torch.tensor(COLUMNS, device="cpu"), persistent=False)

    def fit(self, states: Tensor, following: Tensor) -> None:
        changes = following[..., : len(PLANNED)] - states[..., COLUMNS]
        self.scale[: len(PLANNED)] = changes.abs().mean(dim=0).clamp(min=1e-3)

    def unchanged(self, states: Tensor) -> Tensor:
        """The plan in which nothing changes, and the response curve is right."""
        present = states.index_select(-1, self.columns)
        if self.size == len(PLANNED):
            return present
        return torch.cat([present, 0 * states[..., : len(OUTLOOK)]], dim=-1)  # CUDA may lack ONNX's Pad

    def encode(self, states: Tensor, following: Tensor) -> Tensor:
        """Most steps change little and a few change a lot, so the tails are drawn in."""
        return torch.asinh((following[..., : self.size] - self.unchanged(states)) / self.scale).clamp(
            -LIMIT, LIMIT
        )

    def decode(self, states: Tensor, changes: Tensor) -> Tensor:
        """The plan, in which budget has not grown or gone below 0, and value has not fallen."""
        present = self.unchanged(states)
        following = present + changes.clamp(-LIMIT, LIMIT).sinh() * self.scale
        budget, value, others = torch.split(following, [1, 1, self.size - 2], dim=-1)
        budget = torch.minimum(budget.clamp(min=0), present[..., :1])
        return torch.cat([budget, torch.maximum(value, present[..., 1:2]), others], dim=-1)
