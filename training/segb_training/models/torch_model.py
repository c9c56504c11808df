"""Planner and policy in PyTorch, behind the interface that the bidding code calls."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from segb.bidding.features import Singles
from segb.runtime.onnx_model import planner_noise
from segb_training.models.planner import Planner
from segb_training.models.policy import Policy


@dataclass(frozen=True)
class TorchModel:
    planner: Planner
    policy: Policy
    target_return: float

    @property
    def context(self) -> int:
        return max(self.planner.settings.context, self.policy.context)

    def networks(self) -> torch.nn.Module:
        return torch.nn.ModuleDict({"planner": self.planner, "policy": self.policy})

    def plan(self, states: Singles, seeds: Sequence[int]) -> Singles:
        return _run(self.planner, states, planner_noise(seeds, self.planner.diffusion.steps))

    def act(self, states: Singles, returns: Singles, plan: Singles) -> Singles:
        return _run(self.policy, states, returns, plan)


@torch.no_grad()
def _run(network: torch.nn.Module, *inputs: Singles) -> Singles:
    device = next(network.parameters()).device
    output: Singles = network.eval()(*(torch.as_tensor(part, device=device) for part in inputs)).cpu().numpy()
    return output
