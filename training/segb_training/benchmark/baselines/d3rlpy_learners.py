"""BC, BCQ, CQL, IQL and the Decision Transformer: d3rlpy's own, fed with our episodes."""

from typing import Any

import numpy as np
import torch
from d3rlpy import algos
from d3rlpy.dataset import TrajectoryMiniBatch, TransitionMiniBatch
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.optimizers import AdamFactory, AdamWFactory, CosineAnnealingLRFactory
from torch import Tensor, nn

from segb.bidding.timeline import TICKS
from segb_training.benchmark.baselines.learner import RETURN_FACTORS, Learner
from segb_training.benchmark.baselines.views import View

BATCH = 256  # decisions
HIDDEN = (128, 128)
REWARD_SCALE = 10.0  # a step's reward is about 0.02
# d3rlpy's defaults are for a million updates. These let values travel 48 steps within a few thousand.
LEARNING_RATE, TARGET_RATE = 1e-3, 0.05
# Each algorithm's configuration, and the prefixes of its networks' options.
Q_LEARNERS = {
    "bc": (algos.BCConfig, [""]),
    "bcq": (algos.BCQConfig, ["actor_", "critic_", "imitator_"]),
    "cql": (algos.CQLConfig, ["actor_", "critic_"]),
    "iql": (algos.IQLConfig, ["actor_", "critic_"]),
}


class D3rlpyLearner(Learner):
    def __init__(self, view: View, config: Any) -> None:
        super().__init__(view)
        self.algorithm = config.create(device="cpu:0")
        self.algorithm.create_impl((view.size,), 1)
        self.networks = nn.ModuleDict(self.algorithm.impl.modules.get_torch_modules())


class TransitionLearner(D3rlpyLearner):
    def __init__(
        self, name: str, view: View, updates: int, learning_rate: float = LEARNING_RATE, **options: Any
    ) -> None:
        config, networks = Q_LEARNERS[name]
        shared = {
            "learning_rate": learning_rate,
            "encoder_factory": VectorEncoderFactory(HIDDEN),
            "optim_factory": AdamFactory(lr_scheduler_factory=CosineAnnealingLRFactory(updates)),
        }
        options |= {network + option: value for network in networks for option, value in shared.items()}
        if name != "bc":
            options["tau"] = TARGET_RATE
        if name == "iql":
            options["value_encoder_factory"] = shared["encoder_factory"]
        super().__init__(view, config(**options))

    def update(self) -> None:
        episodes, (rows, ticks) = self.episodes, self.decisions(BATCH)
        batch = TransitionMiniBatch(
            observations=episodes.states[rows, ticks].numpy(),
            actions=episodes.actions[rows, ticks, None].numpy(),
            rewards=REWARD_SCALE * episodes.rewards[rows, ticks, None].numpy(),
            next_observations=episodes.states[rows, ticks + 1].numpy(),
            next_actions=episodes.actions[rows, ticks + 1, None].numpy(),
            terminals=(~episodes.continues[rows, ticks, None]).float().numpy(),
            intervals=np.ones((BATCH, 1), np.float32),
            transitions=[],
        )
        self.algorithm.update(batch)

    def act(self, states: Tensor, actions: Tensor, returns: Tensor) -> Tensor:
        return torch.as_tensor(self.algorithm.predict(states[:, -1].numpy())[:, 0])


class DecisionTransformer(D3rlpyLearner):
    """Of the size of SEGB's policy."""

    return_factors = RETURN_FACTORS
    WIDTH, LAYERS, HEADS = 64, 2, 4

    def __init__(
        self,
        view: View,
        updates: int,
        learning_rate: float = LEARNING_RATE,
        context: int = 8,
        dropout: float = 0,
    ) -> None:
        schedule = CosineAnnealingLRFactory(updates)
        config = algos.DecisionTransformerConfig(
            context_size=context,
            max_timestep=TICKS + 1,
            learning_rate=learning_rate,
            optim_factory=AdamWFactory(weight_decay=0.01, clip_grad_norm=1.0, lr_scheduler_factory=schedule),
            encoder_factory=VectorEncoderFactory([self.WIDTH], exclude_last_activation=True),
            num_layers=self.LAYERS,
            num_heads=self.HEADS,
            attn_dropout=dropout,
            resid_dropout=dropout,
            embed_dropout=dropout,
        )
        super().__init__(view, config)
        self.context = context

    def update(self) -> None:
        episodes, (rows, last) = self.episodes, self.decisions(BATCH // self.context)
        ticks = last[:, None] + torch.arange(1 - self.context, 1)
        at = rows[:, None], ticks.clamp(min=0)
        batch = TrajectoryMiniBatch(
            observations=episodes.states[at].numpy(),
            actions=episodes.actions[at][..., None].numpy(),
            rewards=episodes.rewards[at][..., None].numpy(),
            returns_to_go=episodes.returns[at][..., None].clamp(min=0).numpy(),
            terminals=(~episodes.continues[at])[..., None].float().numpy(),
            timesteps=(at[1] + 1).float().numpy(),
            masks=((ticks >= 0) & episodes.acted[at] & episodes.finished[at]).float().numpy(),
            length=self.context,
        )
        self.algorithm.update(batch)

    def act(self, states: Tensor, actions: Tensor, returns: Tensor) -> Tensor:
        """As d3rlpy's `predict`, which takes one history at a time."""
        time_left = states[:, -1:, 0] * self.deviation[0] + self.mean[0]
        ticks = ((1 - time_left) * TICKS).round().long() + torch.arange(1 - self.context, 1)
        action: Tensor = self.networks["transformer"](
            states, actions[..., None], returns[..., None], ticks.clamp(0, TICKS) + 1, (ticks < 0).float()
        )
        return action[:, -1, 0]
