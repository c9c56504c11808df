"""Stage 4: Group Relative Policy Optimization (Eq. 15-17), against a frozen critic."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from segb_training.data.stream import Stream
from segb_training.models.policy import Policy
from segb_training.settings import GrpoSettings
from segb_training.stages.episodes import Episodes, masked_mean
from segb_training.stages.trainer import Trainer

# The value of candidate actions [group, batch, ticks] at a batch's states.
ActionValues = Callable[[Episodes, Tensor], Tensor]
KNOWN_QUANTILES = (0.02, 0.98)  # of the logged actions
STRAYING_COST = 0.05  # in value, for each unit of log multiplier beyond them


def known_actions(episodes: Episodes) -> tuple[float, float]:
    low, high = np.quantile(episodes.actions[episodes.acted].numpy(), KNOWN_QUANTILES).tolist()
    return low, high


def evolve_policy(
    trainer: Trainer,
    settings: GrpoSettings,
    reference: Policy,
    action_values: ActionValues,
    train: Stream[Episodes],
    target_return: float,
    known: tuple[float, float],
) -> Policy:
    """Beyond the `known` range of actions the critic only guesses, and GRPO would follow a hopeful guess
    without end. So an action gains nothing by leaving it, or by going further out than the reference does."""
    policy, old = deepcopy(reference), deepcopy(reference).requires_grad_(False)

    def loss(update: int) -> Tensor:
        if update % settings.old_policy_updates == 0:
            old.load_state_dict(policy.state_dict())
        batch = trainer.windows(train, settings, update, policy.context)
        # Returns follow the serving rule here, which tunes the policy to the target that it will be given.
        inputs = batch.states, batch.returns_to_go(target_return), batch.plans
        with torch.no_grad():
            old_mean, reference_mean = old.eval().act_each(*inputs), reference.eval().act_each(*inputs)
            actions = old_mean + settings.deviation * torch.randn_like(
                old_mean.expand(settings.group, -1, -1)
            )
            vouched = actions.clamp(reference_mean.clamp(max=known[0]), reference_mean.clamp(min=known[1]))
            values = action_values(batch, vouched) - STRAYING_COST * (actions - vouched).abs()
            advantages = values - values.mean(dim=0)
            advantages /= masked_mean(advantages.square(), batch.decided).sqrt() + 1e-8
        mean = policy.eval().act_each(*inputs)  # dropout would move the ratio by itself
        return -masked_mean(
            objective(settings, actions, advantages, mean, old_mean, reference_mean), batch.decided
        )

    trainer.fit("grpo", nn.ModuleList([policy, old]), settings, loss)
    return policy


def objective(
    settings: GrpoSettings,
    actions: Tensor,
    advantages: Tensor,
    mean: Tensor,
    old_mean: Tensor,
    reference_mean: Tensor,
) -> Tensor:
    """Eq. 17 for Gaussian policies of one fixed deviation."""
    twice_variance = 2 * settings.deviation**2
    ratio = (((actions - old_mean).square() - (actions - mean).square()) / twice_variance).clamp(max=10).exp()
    clipped = torch.minimum(
        ratio * advantages, ratio.clamp(1 - settings.clip, 1 + settings.clip) * advantages
    )
    return clipped.mean(dim=0) - settings.kl_weight * (mean - reference_mean).square() / twice_variance
