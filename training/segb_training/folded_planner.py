"""The planner as it is exported: the same arithmetic in four graph nodes for each denoising step.

At these sizes a node costs more to start than to compute. Laying out every level's condition at once
would take too much memory for training's batches, which is why `Planner` does not.
"""

import torch
from torch import Tensor, nn

from segb_training.models.planner import Planner


class FoldedPlanner(nn.Module):
    def __init__(self, planner: Planner) -> None:
        super().__init__()
        self.planner = planner

    def forward(self, states: Tensor, noise: Tensor) -> Tensor:
        planner, settings, diffusion = self.planner, self.planner.settings, self.planner.diffusion
        history, attribute = planner.conditions(states[:, -settings.context :], last_only=True)
        branches = [  # Eq. 7: each branch's share of the velocity, and its condition at each level
            (share, _by_level(condition + planner.level))
            for share, condition in (
                (1 - settings.guidance, history),
                (settings.guidance, history + attribute),
            )
            if share
        ]
        # Level 0 adds no noise, so its slot holds the starting sample.
        deviations = noise.new_tensor([0.0, *diffusion.deviation[1:]])[:, None] * settings.temperature
        biases = noise.new_tensor(diffusion.push)[:, None] * planner.velocity.bias
        offsets = _by_level(noise * deviations + biases)
        sample = settings.temperature * noise[:, 0]
        from_sample, to_velocity = planner.from_sample.weight.T, planner.velocity.weight.T
        for level in reversed(range(diffusion.steps)):
            following, keep = sample, diffusion.keep[level]
            for share, conditions in branches:
                hidden = planner.hidden(torch.addmm(conditions[level], sample, from_sample).relu()).relu()
                push = share * diffusion.push[level]
                following, keep = torch.addmm(following, hidden, to_velocity, beta=keep, alpha=push), 1.0
            sample = following + offsets[level]
        return planner.changes.decode(states[:, -1], sample)


def _by_level(values: Tensor) -> tuple[Tensor, ...]:
    """`unbind(1)`, as one node rather than two for each level."""
    return tuple(torch.split(values.flatten(1), values.shape[2], dim=1))
