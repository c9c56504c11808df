"""The transformer critic (Eq. 11): twin Q heads and a V head on one history encoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from segb.bidding.features import FEATURES
from segb_training.models.transformer import HistoryEncoder, Standardise, perceptron
from segb_training.settings import CriticSettings

# Logged bidders mostly repeat their last multiplier. A critic that saw it would find one action at each
# state, and an expectile over actions would then have nothing better to pick.
OWN_BIDDING = (
    "multiplier",
    "bidding",
    "spend",
    "overspend",
    "win_rate",
    "value_share",
    "cpa",
    "shading",
    "paid",
)
# Exact volumes would let it tell the logged days apart, and learn their futures by heart.
HIDDEN = (*OWN_BIDDING, "volume", "reference", "for_", "rest_", "power")
SEEN = [index for index, name in enumerate(FEATURES) if not name.startswith(HIDDEN)]
HEAD_SCALE = 0.2  # one step's action moves a period's score little


class ActionHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_history, self.from_action = nn.Linear(width, width), nn.Linear(1, width)
        self.output = perceptron(width, width, 1)

    def forward(self, history: Tensor, actions: Tensor) -> Tensor:
        joined = nn.functional.gelu(self.from_history(history) + self.from_action(2 * actions[..., None]))
        value: Tensor = self.output(joined)[..., 0]
        return value


class Critic(nn.Module):
    """Q = base + q_offset and V = base + v_offset.

    With a base each, their two fitting errors would look like an advantage to the expectile, and 48
    undiscounted steps would compound that into a large overestimate.
    """

    def __init__(self, settings: CriticSettings) -> None:
        super().__init__()
        self.standardise = Standardise(len(FEATURES))
        self.encoder = HistoryEncoder(len(SEEN), settings)
        self.q_heads = nn.ModuleList(ActionHead(settings.width) for _ in range(2))
        self.base_head, self.v_head = (perceptron(settings.width, settings.width, 1) for _ in range(2))

    def encode(self, states: Tensor, last_only: bool = False) -> Tensor:
        history: Tensor = self.encoder(states, self.standardise(states)[..., SEEN], last_only)
        return history

    def base(self, history: Tensor) -> Tensor:
        value: Tensor = self.base_head(history)[..., 0]
        return value

    def q_offsets(self, history: Tensor, actions: Tensor) -> Tensor:
        """Both heads', [2, *actions.shape]. `actions` may have leading axes of candidates."""
        return HEAD_SCALE * torch.stack([head(history, actions) for head in self.q_heads])

    def v_offset(self, history: Tensor) -> Tensor:
        value: Tensor = HEAD_SCALE * self.v_head(history)[..., 0]
        return value


class Ensemble(nn.Module):
    def __init__(self, critics: Sequence[Critic]) -> None:
        super().__init__()
        self.critics = critics
        self.registered = nn.ModuleList(critics)  # the same, for PyTorch; it forgets their type

    def action_values(self, states: Tensor, actions: Tensor, last_only: bool = False) -> Tensor:
        """Each critic's Q, less a term that is the same for every action: [critics, *actions.shape]."""
        values = [critic.q_offsets(critic.encode(states, last_only), actions) for critic in self.critics]
        return torch.stack(values).amin(dim=1)
