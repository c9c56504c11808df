"""Global diffusion: the whole rest of a period in one sample. DiffBid and one ablation plan with it."""

import torch
from torch import Tensor, nn

from segb.bidding.timeline import TICKS
from segb_training.models.diffusion import Diffusion

DIFFUSION_STEPS = 10
WIDTH = 192
LEAST_SCALE, LIMIT = 1e-2, 6.0


def futures(values: Tensor) -> Tensor:
    """From whole episodes [episodes, ticks, size]: at each tick, the change to each of the next TICKS ticks,
    [episodes, ticks, TICKS x size]. The close of the period repeats."""
    later = (torch.arange(TICKS + 1)[:, None] + torch.arange(1, TICKS + 1)).clamp(max=TICKS)
    return (values[:, later] - values[:, :, None]).flatten(2)


class TrajectoryDiffusion(nn.Module):
    """The denoiser is a perceptron over the flat trajectory, and predicts the clean one. A temporal U-Net
    would take longer to sample for one test set than a whole fit may take."""

    scale: Tensor

    def __init__(self, size: int, conditions: int) -> None:
        super().__init__()
        self.size, self.diffusion = size, Diffusion(DIFFUSION_STEPS, "cosine")
        self.register_buffer("scale", torch.ones(TICKS * size))
        self.from_condition, self.from_sample = nn.Linear(conditions, WIDTH), nn.Linear(TICKS * size, WIDTH)
        self.level = nn.Embedding(DIFFUSION_STEPS, WIDTH)
        nn.init.normal_(self.level.weight, std=0.2)
        self.hidden, self.clean = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, TICKS * size)

    def fit_scale(self, changes: Tensor) -> None:
        self.scale.copy_(changes.square().mean(dim=0).sqrt().clamp(min=LEAST_SCALE))

    def loss(self, condition: Tensor, changes: Tensor) -> Tensor:
        """For each of `changes` [..., TICKS x size], as `futures` gives them."""
        clean = (changes / self.scale).clamp(-LIMIT, LIMIT)
        level = torch.randint(DIFFUSION_STEPS, clean.shape[:-1])
        noisy, _ = self.diffusion.corrupt(clean, level, torch.randn_like(clean))
        denoised = self._denoise(noisy, self.from_condition(condition) + self.level(level))
        return (denoised - clean).square().mean(dim=-1)

    def next_change(
        self, condition: Tensor, temperature: float, unguided: Tensor | None = None, guidance: float = 1.0
    ) -> Tensor:
        """The first tick of a sampled trajectory, [batch, size]. Guidance pushes away from `unguided`."""
        guided = self.from_condition(condition)
        plain = None if unguided is None or guidance == 1 else self.from_condition(unguided)

        def velocity(sample: Tensor, level: int) -> Tensor:
            clean = self._denoise(sample, guided + self.level.weight[level])
            if plain is not None:
                clean = torch.lerp(self._denoise(sample, plain + self.level.weight[level]), clean, guidance)
            alpha_bar = float(self.diffusion.alpha_bar[level])
            return torch.as_tensor((alpha_bar**0.5 * sample - clean) / (1 - alpha_bar) ** 0.5)

        noise = temperature * torch.randn(len(condition), DIFFUSION_STEPS, len(self.scale))
        return (self.diffusion.sample(velocity, noise) * self.scale)[:, : self.size]

    def _denoise(self, sample: Tensor, condition: Tensor) -> Tensor:
        hidden = (self.from_sample(sample) + condition).relu()
        clean: Tensor = self.clean(hidden + self.hidden(hidden).relu())
        return clean
