"""Algorithm 2 as one network, in the form that is exported to ONNX and captured as a CUDA graph.

At these sizes an operator costs more to start than to compute, so the sampler is rearranged into three
matrix products for each denoising step. That lays out every level's condition at once, which would take too
much memory for training's batches; `Planner` keeps the plain form.
"""

import numpy as np
import torch
from torch import Tensor, nn

from segb_training.models.planner import Planner
from segb_training.models.policy import Policy


class PlanAndAct(nn.Module):
    def __init__(self, planner: Planner, policy: Policy) -> None:
        super().__init__()
        self.planner, self.policy = FoldedPlanner(planner), policy

    def forward(self, states: Tensor, returns: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        plan = self.planner(states, noise)
        return plan, self.policy(states, returns, plan)


class FoldedPlanner(nn.Module):
    """A sample is the sum of its drift, which the noise alone decides, and of what the denoiser has pushed.

    The two branches of guidance (Eq. 7) lie side by side, as one denoiser of twice the width.
    """

    attribute_shares: Tensor  # [branches, 1]: 1 where a branch sees the attribute
    drift_weight: (
        Tensor  # [levels + 1, levels]: from the noise to the drift before each level, and at the end
    )
    drift_bias: Tensor
    from_sample: Tensor
    hidden_weight: Tensor
    hidden_bias: Tensor
    to_velocity: Tensor

    @torch.no_grad()
    def __init__(self, planner: Planner) -> None:
        super().__init__()
        self.planner = planner
        guidance = planner.settings.guidance
        branches = {sees: share for sees, share in ((0.0, 1 - guidance), (1.0, guidance)) if share}
        noise_weight, push_weight = (planner.level.new_tensor(part) for part in _drift(planner))
        folded = {
            "attribute_shares": planner.level.new_tensor(list(branches))[:, None],
            "drift_weight": noise_weight,
            "drift_bias": push_weight.outer(planner.velocity.bias),
            "from_sample": planner.from_sample.weight.T.repeat(1, len(branches)),
            "hidden_weight": torch.block_diag(*[planner.hidden.weight] * len(branches)),  # type: ignore[no-untyped-call]
            "hidden_bias": planner.hidden.bias.repeat(len(branches)),
            "to_velocity": torch.cat([share * planner.velocity.weight.T for share in branches.values()]),
        }
        for name, values in folded.items():
            self.register_buffer(name, values.contiguous())

    def forward(self, states: Tensor, noise: Tensor) -> Tensor:
        planner, diffusion = self.planner, self.planner.diffusion
        history, attribute = planner.conditions(states[:, -planner.settings.context :], last_only=True)
        drift = self.drift_weight @ noise + self.drift_bias  # [batch, levels + 1, PLANNED]
        conditions = (history + self.attribute_shares * attribute)[:, None] + planner.level[:, None]
        inputs = conditions.flatten(2) + drift[:, :-1] @ self.from_sample  # [batch, levels, branches x width]
        by_level = torch.split(inputs.flatten(1), inputs.shape[2], dim=1)  # one operator; `unbind` is many

        def hidden(values: Tensor) -> Tensor:
            return nn.functional.linear(values.relu(), self.hidden_weight, self.hidden_bias).relu()

        pushed = diffusion.push[-1] * (hidden(by_level[-1]) @ self.to_velocity)
        for level in reversed(range(diffusion.steps - 1)):
            units = hidden(_add_product(by_level[level], pushed, self.from_sample))
            pushed = _add_product(
                pushed, units, self.to_velocity, diffusion.keep[level], diffusion.push[level]
            )
        return planner.changes.decode(states[:, -1], pushed + drift[:, -1])


def _drift(planner: Planner) -> tuple[list[list[float]], list[float]]:
    """The sampler is linear in its noise and in the velocity's bias, so running it on a unit of each gives
    their weights in the sample that each level reads, and in the last."""
    diffusion, samples = planner.diffusion, {}
    units = torch.eye(diffusion.steps + 1, dtype=torch.float64)

    def velocity(sample: Tensor, level: int) -> Tensor:
        samples[level] = sample
        return units[-1:]

    samples[diffusion.steps] = diffusion.sample(velocity, planner.settings.temperature * units[None, :-1])
    weights = np.concatenate([samples[level].numpy() for level in sorted(samples)])
    return weights[:, :-1].tolist(), weights[:, -1].tolist()


def _add_product(total: Tensor, left: Tensor, right: Tensor, keep: float = 1.0, scale: float = 1.0) -> Tensor:
    """In place where it can be, since on a GPU `addmm` first copies the total."""
    add = total.addmm if total.requires_grad or torch.compiler.is_exporting() else total.addmm_
    return add(left, right, beta=keep, alpha=scale)
