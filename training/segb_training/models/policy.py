"""The next-state-aware Decision Transformer (section 4.2)."""

import torch
from torch import Tensor, nn

from segb.bidding.features import FEATURES, INDEX
from segb_training.models.changes import Changes
from segb_training.models.transformer import HistoryEncoder, Standardise, perceptron
from segb_training.settings import PolicySettings

RESIDUAL_SCALE = 0.3  # corrections are small


class Policy(nn.Module):
    """Gives the mean of log(multiplier / target). A plan joins after the transformer, so that each action
    sees its own plan and no earlier one (Eq. 9)."""

    def __init__(self, settings: PolicySettings) -> None:
        super().__init__()
        self.context, self.residual = settings.context, settings.residual
        self.standardise, self.changes = Standardise(len(FEATURES)), Changes(settings.outlook)
        self.encoder = HistoryEncoder(len(FEATURES) + 1, settings)
        self.head = perceptron(settings.width + self.changes.size, settings.width, 1)
        # A good multiplier is often a past one with a correction. This path carries it over at any scale.
        self.direct = nn.Linear(len(FEATURES), 1, bias=False)
        nn.init.zeros_(self.direct.weight)

    def act_each(self, states: Tensor, returns: Tensor, plans: Tensor) -> Tensor:
        """The action at each tick, [batch, ticks]."""
        return self._act(states, returns, plans, last_only=False)

    def forward(self, states: Tensor, returns: Tensor, plan: Tensor) -> Tensor:
        """The action at the last tick, [batch]."""
        recent = slice(-self.context, None)
        return self._act(states[:, recent], returns[:, recent], plan[:, None], last_only=True)[:, 0]

    def _act(self, states: Tensor, returns: Tensor, plans: Tensor, last_only: bool) -> Tensor:
        inputs = self.standardise(states)
        history = self.encoder(states, torch.cat([inputs, returns.asinh()[..., None]], dim=-1), last_only)
        if last_only:
            states, inputs = states[:, -1:], inputs[:, -1:]
        action: Tensor = self.head(torch.cat([history, self.changes.encode(states, plans)], dim=-1))
        action = (action + self.direct.forward(inputs))[..., 0]
        return action * RESIDUAL_SCALE + states[..., INDEX["reference"]] if self.residual else action
