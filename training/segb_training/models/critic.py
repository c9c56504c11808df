"""The transformer critic (Eq. 11): twin Q heads and a V head on one history encoder."""

import torch
from torch import Tensor, nn

from segb.bidding.features import FEATURES
from segb_training.models.transformer import HistoryEncoder, Standardise, perceptron
from segb_training.settings import CriticSettings


class QHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_history, self.from_action = nn.Linear(width, width), nn.Linear(1, width)
        self.output = perceptron(width, width, 1)

    def forward(self, history: Tensor, actions: Tensor) -> Tensor:
        joined = nn.functional.gelu(self.from_history(history) + self.from_action(2 * actions[..., None]))
        value: Tensor = self.output(joined)[..., 0]
        return value


class Critic(nn.Module):
    def __init__(self, settings: CriticSettings) -> None:
        super().__init__()
        self.standardise = Standardise(len(FEATURES))
        self.encoder = HistoryEncoder(len(FEATURES), settings)
        self.q_heads = nn.ModuleList(QHead(settings.width) for _ in range(2))
        self.v_head = perceptron(settings.width, settings.width, 1)

    def encode(self, states: Tensor) -> Tensor:
        history: Tensor = self.encoder(states, self.standardise(states))
        return history

    def q(self, history: Tensor, actions: Tensor) -> Tensor:
        """Both heads' values, [2, *actions.shape]. `actions` may have leading axes of candidates."""
        return torch.stack([head(history, actions) for head in self.q_heads])

    def v(self, history: Tensor) -> Tensor:
        value: Tensor = self.v_head(history)[..., 0]
        return value
