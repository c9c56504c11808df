"""DDPM's forward and reverse processes (Eq. 4, 5 and 8), apart from any network.

The denoiser outputs the velocity v, which gives the paper's noise as sqrt(alpha_bar) v +
sqrt(1 - alpha_bar) x. Predicting the noise itself would magnify its error 30-fold in the first reverse step.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


class Diffusion:
    def __init__(self, steps: int, schedule: str) -> None:
        if schedule == "cosine":
            kept = np.cos((np.arange(steps + 1) / steps + 0.008) / 1.008 * np.pi / 2) ** 2
            beta = np.minimum(1 - kept[1:] / kept[:-1], 0.999)
        else:
            beta = np.linspace(1e-4, 0.02, steps)
        self.steps = steps
        self.alpha_bar = np.cumprod(1 - beta)
        signal, noise = np.sqrt(self.alpha_bar), np.sqrt(1 - self.alpha_bar)
        earlier = np.concatenate([[1.0], self.alpha_bar[:-1]])
        # Eq. 8 with the velocity put in for the noise: mean = keep x + push v.
        self.keep: list[float] = np.sqrt(1 - beta).tolist()
        self.push: list[float] = (-beta * signal / noise / np.sqrt(1 - beta)).tolist()
        self.deviation: list[float] = np.sqrt(beta * (1 - earlier) / (1 - self.alpha_bar)).tolist()

    def corrupt(self, clean: Tensor, level: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 5: the noisy sample at each `level`, and the velocity to predict from it."""
        alpha_bar = torch.as_tensor(self.alpha_bar).to(clean)[level, None]
        signal, spread = alpha_bar.sqrt(), (1 - alpha_bar).sqrt()
        return signal * clean + spread * noise, signal * noise - spread * clean

    def sample(self, velocity: Callable[[Tensor, int], Tensor], noise: Tensor) -> Tensor:
        """Denoise, with all randomness given in `noise` [batch, steps, size]."""
        # Level 0 adds no noise, so its slot holds the starting sample.
        deviations = noise.new_tensor([1.0, *self.deviation[1:]])
        draws = (noise * deviations[:, None]).unbind(dim=1)
        sample = draws[0]
        for level in reversed(range(self.steps)):
            sample = self.keep[level] * sample + self.push[level] * velocity(sample, level)
            if level:
                sample = sample + draws[level]
        return sample
