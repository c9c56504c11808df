"""Planner and policy in PyTorch, behind the interface that the bidding code calls."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load

from segb.bidding.features import Singles
from segb.errors import SegbError
from segb.runtime.bundle import WEIGHTS, Bundle
from segb.runtime.model import Inputs, Outputs, planner_noise
from segb_training.models.planner import Planner
from segb_training.models.policy import Policy
from segb_training.settings import Settings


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

    def infer(self, states: Singles, returns: Singles, seeds: Sequence[int]) -> Outputs:
        return self.run(Inputs(states, returns, planner_noise(seeds, self.planner.diffusion.steps)))

    @torch.no_grad()
    def run(self, inputs: Inputs) -> Outputs:
        """Algorithm 2."""
        if self.planner.training or self.policy.training:
            self.networks().eval()
        device = self.policy.direct.weight.device
        states, returns, noise = (torch.as_tensor(values, device=device) for values in inputs)
        plan = self.planner(states, noise)
        action = self.policy(states, returns, plan)
        return Outputs(plan.cpu().numpy(), action.cpu().numpy())


def restore_model(bundle: Bundle, device: torch.device, settings: Settings | None = None) -> TorchModel:
    """A bundle's model, under its own settings unless others are given."""
    version = bundle.manifest.model_version
    if WEIGHTS not in bundle.files:
        raise SegbError(f"The bundle {version} has no {WEIGHTS}, which PyTorch needs.")
    try:
        used = settings or Settings.model_validate(bundle.manifest.settings)
        with torch.device("meta"):  # takes no memory, whatever sizes the settings claim
            model = TorchModel(Planner(used.planner), Policy(used.policy), bundle.manifest.target_return)
        model.networks().load_state_dict(load(bundle.files[WEIGHTS]), assign=True)
    except (RuntimeError, SafetensorError, ValidationError) as error:
        cause = "--set cannot change the networks' sizes" if settings else "the bundle is damaged"
        raise SegbError(f"The weights of {version} do not fit its settings: {cause}.") from error
    model.networks().to(device)
    return model
