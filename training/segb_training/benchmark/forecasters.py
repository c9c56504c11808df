"""What the ablations put in the place of LAD."""

from dataclasses import replace

import torch
from torch import Tensor

from segb.bidding.features import PLANNED
from segb_training.benchmark.trajectory_diffusion import TrajectoryDiffusion, futures
from segb_training.models.changes import COLUMNS
from segb_training.models.planner import Planner
from segb_training.settings import PlannerSettings
from segb_training.stages.episodes import Episodes


class NoForecast(Planner):
    """Plans no change, which tells the policy nothing."""

    def forward(self, states: Tensor, noise: Tensor) -> Tensor:
        return self.changes.unchanged(states[:, -1])

    def plan_each(self, states: Tensor) -> Tensor:
        return self.changes.unchanged(states)


class Regression(Planner):
    """The same networks, run once and fitted by least squares."""

    def loss(self, states: Tensor, following: Tensor) -> Tensor:
        forecast = self._forecast(*self.conditions(states, last_only=False))
        return (forecast - self.changes.encode(states, following)).square().mean(dim=-1)

    def _sample(self, state: Tensor, history: Tensor, attribute: Tensor, noise: Tensor) -> Tensor:
        return self.changes.decode(state, self._forecast(history, attribute))

    def _forecast(self, history: Tensor, attribute: Tensor) -> Tensor:
        return self._denoise(torch.zeros(self.changes.size), history + attribute)


class GlobalDiffusion(Planner):
    """Samples the rest of the period, from the same encoder. Its first state, unbounded, is the plan."""

    def __init__(self, settings: PlannerSettings) -> None:
        super().__init__(settings)
        self.trajectories = TrajectoryDiffusion(len(PLANNED), settings.denoiser_width)

    @staticmethod
    def with_futures(episodes: Episodes) -> Episodes:
        """The episodes to fit it to, in which all later states are `following`."""
        foreseeable = episodes.foreseeable & episodes.finished
        return replace(episodes, following=futures(episodes.states[..., COLUMNS]), foreseeable=foreseeable)

    def loss(self, states: Tensor, following: Tensor) -> Tensor:
        history, attribute = self.conditions(states, last_only=False)
        return self.trajectories.loss(history + attribute, following)

    def _sample(self, state: Tensor, history: Tensor, attribute: Tensor, noise: Tensor) -> Tensor:
        change = self.trajectories.next_change(history + attribute, self.settings.temperature)
        return self.changes.unchanged(state) + torch.nn.functional.pad(
            change, (0, self.changes.size - len(PLANNED))
        )
