"""A next state, written as its change from the present one."""

import torch
from torch import Tensor, nn

from segb.bidding.features import INDEX, PLANNED

COLUMNS = [INDEX[name] for name in PLANNED]
LIMIT = 6.0


class Changes(nn.Module):
    scale: Tensor
    columns: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(len(PLANNED)))
        # A tensor moves to the GPU with the network. A list would be copied there on each call.
        self.register_buffer("columns", torch.tensor(COLUMNS, device="cpu"), persistent=False)

    def fit(self, states: Tensor, following: Tensor) -> None:
        self.scale.copy_((following - states[..., COLUMNS]).abs().mean(dim=0).clamp(min=1e-3))

    def encode(self, states: Tensor, following: Tensor) -> Tensor:
        """Most steps change little and a few change a lot, so the tails are drawn in."""
        return torch.asinh((following - states.index_select(-1, self.columns)) / self.scale).clamp(
            -LIMIT, LIMIT
        )

    def decode(self, states: Tensor, changes: Tensor) -> Tensor:
        """The next state, in which budget has not grown or gone below 0, and value has not fallen."""
        present = states.index_select(-1, self.columns)
        following = present + changes.clamp(-LIMIT, LIMIT).sinh() * self.scale
        budget, value, others = torch.split(following, [1, 1, len(PLANNED) - 2], dim=-1)
        budget = torch.minimum(budget.clamp(min=0), present[..., :1])
        return torch.cat([budget, torch.maximum(value, present[..., 1:2]), others], dim=-1)
