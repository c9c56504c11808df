"""Stage 3: the critic, by Implicit Q-Learning (Eq. 12-14)."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from segb_training.data.stream import Stream
from segb_training.models.critic import Critic, Ensemble
from segb_training.settings import CriticSettings
from segb_training.stages.episodes import Episodes, masked_mean
from segb_training.stages.trainer import Trainer


def train_critics(trainer: Trainer, settings: CriticSettings, train: Stream[Episodes]) -> Ensemble:
    stages = (f"critic-{index + 1}" for index in range(settings.ensemble))
    return Ensemble([train_critic(trainer, settings, train, stage) for stage in stages])


def train_critic(trainer: Trainer, settings: CriticSettings, train: Stream[Episodes], stage: str) -> Critic:
    """Adds what the paper leaves out: twin Q, a target network, stop-gradients and the terminal mask."""
    trainer.reseed(stage)
    critic = Critic(settings)
    critic.standardise.fit(train[0].states[train[0].acted])
    critic.to(trainer.device)
    target = deepcopy(critic).requires_grad_(False)
    pairs = list(zip(target.parameters(), critic.parameters(), strict=True))

    def loss(update: int) -> Tensor:
        batch = trainer.windows(train, settings, update, settings.context + 1)
        with torch.no_grad():
            for slow, weight in pairs:
                slow.lerp_(weight, settings.target_rate)
            history = target.eval().encode(batch.states)
            base, offsets = target.base(history), target.q_offsets(history, batch.actions)
            backups = _backups(settings, batch, base + target.v_offset(history), base + offsets.mean(dim=0))
        history = critic.encode(batch.states)
        gap = offsets.amin(dim=0) - critic.v_offset(history)
        value_loss = torch.where(gap > 0, settings.expectile, 1 - settings.expectile) * gap.square()
        q = critic.base(history) + critic.q_offsets(history, batch.actions)
        q_loss = (q[..., :-1] - backups).square()
        return masked_mean(value_loss, batch.acted) + masked_mean(q_loss, batch.acted[:, :-1])

    trainer.fit(stage, nn.ModuleList([critic, target]), settings, loss)
    return critic.requires_grad_(False)


def _backups(settings: CriticSettings, batch: Episodes, v: Tensor, q: Tensor) -> Tensor:
    """Eq. 13's target at each tick but the last, plus a fading share of the errors of later ticks."""
    backups, error = [], torch.zeros_like(v[:, 0])
    for tick in reversed(range(v.shape[1] - 1)):
        future = v[:, tick + 1] + settings.trace * error
        backups.append(batch.rewards[:, tick] + settings.discount * batch.continues[:, tick] * future)
        error = batch.acted[:, tick] * (backups[-1] - q[:, tick])
    return torch.stack(backups[::-1], dim=1)
