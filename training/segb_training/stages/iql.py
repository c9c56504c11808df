"""Stage 3: the critic, by Implicit Q-Learning (Eq. 12-14)."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from segb_training.models.critic import Critic
from segb_training.settings import CriticSettings
from segb_training.stages.episodes import Episodes, masked_mean
from segb_training.stages.trainer import Trainer


def train_critic(trainer: Trainer, settings: CriticSettings, train: Episodes) -> Critic:
    """Adds what the paper leaves out: twin Q, a target network, stop-gradients and the terminal mask."""
    trainer.reseed("critic")
    critic = Critic(settings)
    critic.standardise.fit(train.states[train.acted])
    critic.to(trainer.device)
    target = deepcopy(critic).requires_grad_(False)
    follow = torch.optim.swa_utils.get_ema_multi_avg_fn(1 - settings.target_rate)
    target_weights, weights = list(target.parameters()), list(critic.parameters())

    def loss(_: int) -> Tensor:
        follow(target_weights, weights, None)
        batch = train.windows(settings.batch, settings.context + 1, trainer.device)
        history = critic.encode(batch.states)
        value = critic.v(history)
        with torch.no_grad():
            target_q = target.q(target.eval().encode(batch.states), batch.actions).amin(dim=0)
            backup = batch.rewards[:, :-1] + settings.discount * batch.continues[:, :-1] * value[:, 1:]
        gap = target_q - value
        value_loss = torch.where(gap > 0, settings.expectile, 1 - settings.expectile) * gap.square()
        q_loss = (critic.q(history[:, :-1], batch.actions[:, :-1]) - backup).square()
        return masked_mean(value_loss, batch.acted) + masked_mean(q_loss, batch.acted[:, :-1])

    trainer.fit("critic", nn.ModuleList([critic, target]), settings, loss)
    return critic.requires_grad_(False)
