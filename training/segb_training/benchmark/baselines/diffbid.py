"""DiffBid: sample the rest of the period given a return, then find the action for its first state."""

import torch
from torch import Tensor

from segb.bidding.features import INDEX, PLANNED
from segb_training.benchmark.baselines.learner import RETURN_FACTORS, Learner
from segb_training.benchmark.baselines.views import View
from segb_training.benchmark.trajectory_diffusion import WIDTH, TrajectoryDiffusion, futures
from segb_training.models.transformer import perceptron
from segb_training.stages.episodes import Episodes, masked_mean

BATCH = 256
CONDITION_DROPOUT = 0.2
TEMPERATURE = 0.5
# What it generates of each state. AuctionNet's states, too, tell the bid before them.
GENERATED = [INDEX[name] for name in (*PLANNED[:3], "spend_last", "multiplier_last")]


class DiffBid(Learner):
    return_factors = RETURN_FACTORS

    def __init__(self, view: View, updates: int, learning_rate: float = 2e-3, guidance: float = 1.0) -> None:
        super().__init__(view)
        self.guidance = guidance
        self.trajectories = TrajectoryDiffusion(len(GENERATED), view.size + 2)
        self.inverse_dynamics = perceptron(view.size + len(GENERATED), WIDTH, 1)
        self.optimiser = torch.optim.AdamW(self.parameters(), learning_rate, fused=True)
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimiser, updates)

    def study(self, episodes: Episodes, best_share: float = 1.0) -> None:
        super().study(episodes, best_share)
        self.futures = futures(self.episodes.states[..., GENERATED])
        self.trajectories.fit_scale(self.futures[episodes.acted])

    def update(self) -> None:
        episodes, at = self.episodes, self.decisions(BATCH)
        states, changes = episodes.states[at], self.futures[at]
        condition = _condition(
            states, episodes.returns[at].clamp(min=0), torch.rand(BATCH) >= CONDITION_DROPOUT
        )
        action_error = self._action(states, changes[:, : len(GENERATED)]) - episodes.actions[at]
        loss = masked_mean(self.trajectories.loss(condition, changes), episodes.finished[at])
        self.optimiser.zero_grad()
        torch.autograd.backward(loss + action_error.square().mean())
        self.optimiser.step()
        self.schedule.step()

    def act(self, states: Tensor, actions: Tensor, returns: Tensor) -> Tensor:
        state, wanted, told = states[:, -1], returns[:, -1], torch.ones(len(states))
        change = self.trajectories.next_change(
            _condition(state, wanted, told), TEMPERATURE, _condition(state, wanted, 0 * told), self.guidance
        )
        return self._action(state, change)

    def _action(self, states: Tensor, change: Tensor) -> Tensor:
        action: Tensor = self.inverse_dynamics(torch.cat([states, change], dim=1))
        return action[:, 0]


def _condition(states: Tensor, returns: Tensor, told: Tensor) -> Tensor:
    return torch.column_stack([states, 4 * told * returns.asinh(), told])
