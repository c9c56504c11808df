"""Local Autoregressive Diffusion (section 4.1): the next state, given the states so far."""

import torch
from torch import Tensor, nn

from segb.bidding.features import ATTRIBUTES, FEATURES
from segb_training.models.changes import Changes
from segb_training.models.diffusion import Diffusion
from segb_training.models.transformer import HistoryEncoder, Standardise
from segb_training.settings import PlannerSettings

NOISE_DRAWS = 4  # for each history in a batch, since the denoiser costs little beside the encoder


class Planner(nn.Module):
    """The transformer runs once, for z (Eq. 3). Only a small denoiser runs at each diffusion step.

    The campaign's attributes y are the market's supply against the budget, which is the last feature, and
    those that come from its memory. They are known when serving, as the period's return is not.
    """

    def __init__(self, settings: PlannerSettings) -> None:
        super().__init__()
        self.settings = settings
        self.diffusion = Diffusion(settings.diffusion_steps, settings.noise_schedule)
        self.standardise, self.changes = Standardise(len(FEATURES)), Changes(settings.outlook)
        self.encoder = HistoryEncoder(len(FEATURES) - 1, settings)
        width = settings.denoiser_width
        self.attributes = len(ATTRIBUTES) if settings.outlook else 1  # the last features
        self.from_history, self.from_attribute = (
            nn.Linear(settings.width, width),
            nn.Linear(self.attributes, width),
        )
        self.from_sample = nn.Linear(self.changes.size, width, bias=False)
        self.level = nn.Parameter(torch.linspace(-1, 1, settings.diffusion_steps).outer(torch.randn(width)))
        self.hidden, self.velocity = nn.Linear(width, width), nn.Linear(width, self.changes.size)

    def loss(self, states: Tensor, following: Tensor) -> Tensor:
        """Eq. 6 at each tick, [batch, ticks]."""
        history, attribute = self.conditions(states, last_only=False)
        clean = self.changes.encode(states, following).expand(NOISE_DRAWS, -1, -1, -1)
        level = torch.randint(self.diffusion.steps, clean.shape[:-1], device=clean.device)
        noisy, velocity = self.diffusion.corrupt(clean, level, torch.randn_like(clean))
        conditioned = torch.rand_like(clean[..., :1]) >= self.settings.condition_dropout
        condition = history + conditioned * attribute + nn.functional.embedding(level, self.level)
        return (self._denoise(noisy, condition) - velocity).square().mean(dim=(0, 3))

    def forward(self, states: Tensor, noise: Tensor) -> Tensor:
        """The state after the last of `states`, [batch, PLANNED]."""
        history, attribute = self.conditions(states[:, -self.settings.context :], last_only=True)
        return self._sample(states[:, -1], history[:, 0], attribute[:, 0], noise)

    def plan_each(self, states: Tensor) -> Tensor:
        """A sampled next state after each tick, [batch, ticks, PLANNED]."""
        history, attribute = (part.flatten(0, 1) for part in self.conditions(states, last_only=False))
        noise = torch.randn(len(history), self.diffusion.steps, self.changes.size, device=states.device)
        return self._sample(states.flatten(0, 1), history, attribute, noise).view(*states.shape[:2], -1)

    def conditions(self, states: Tensor, last_only: bool) -> tuple[Tensor, Tensor]:
        inputs = self.standardise(states)
        history = self.from_history(self.encoder(states, inputs[..., :-1], last_only))
        return history, self.from_attribute(inputs[:, -history.shape[1] :, -self.attributes :])

    def _denoise(self, sample: Tensor, condition: Tensor) -> Tensor:
        velocity: Tensor = self.velocity(self.hidden((self.from_sample(sample) + condition).relu()).relu())
        return velocity

    def _sample(self, state: Tensor, history: Tensor, attribute: Tensor, noise: Tensor) -> Tensor:
        guidance = self.settings.guidance
        conditioned = history + attribute
        both = torch.stack([history, conditioned])

        def velocity(sample: Tensor, level: int) -> Tensor:  # Eq. 7
            if guidance == 1:  # the unconditional branch cancels
                return self._denoise(sample, conditioned + self.level[level])
            plain, guided = self._denoise(sample, both + self.level[level])
            return torch.lerp(plain, guided, guidance)

        return self.changes.decode(state, self.diffusion.sample(velocity, self.settings.temperature * noise))
