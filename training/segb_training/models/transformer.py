"""The causal transformer that planner, policy and critic each read the history with."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from segb.bidding.features import INDEX
from segb.bidding.timeline import TICKS
from segb_training.settings import Network

MIXED_PRECISION_DEVICES = {"cuda"}
WIDE = 256  # from this width on, a block is served faster in less precision: int8 or TF32


class Standardise(nn.Module):
    """Scaling is part of the network, so that an exported graph needs nothing from the dataset."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("deviation", torch.ones(size))

    def fit(self, samples: Tensor) -> None:
        self.mean.copy_(samples.mean(dim=0))
        self.deviation.copy_(samples.std(dim=0, correction=0).clamp(min=0.25))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) / self.deviation).clamp(-6, 6)


def perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, outputs))


def plain_attention(query: Tensor, key: Tensor, value: Tensor, is_causal: bool) -> Tensor:
    """For export. PyTorch's own becomes a graph that works out its shapes and its mask on every run."""
    scores = query @ key.transpose(-1, -2) * query.shape[-1] ** -0.5
    if is_causal:
        scores = scores + torch.full(scores.shape[-2:], -torch.inf).triu(1)
    return torch.matmul(scores.softmax(dim=-1), value)


class Block(nn.Module):
    def __init__(self, settings: Network) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.attention_norm, self.perceptron_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.merge = nn.Linear(width, width)
        self.perceptron = perceptron(width, 4 * width, width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, tokens: Tensor, last_only: bool) -> Tensor:
        normed = self.attention_norm(tokens)
        key, value = self.key_value(normed).chunk(2, dim=-1)
        if last_only:
            tokens, normed = tokens[:, -1:], normed[:, -1:]
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in (self.query(normed), key, value)
        )
        if torch.compiler.is_exporting():
            attended = plain_attention(query, key, value, is_causal=not last_only)
        else:
            attended = functional.scaled_dot_product_attention(
                query, key, value, dropout_p=self.dropout.p if self.training else 0.0, is_causal=not last_only
            )
        tokens = tokens + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        output: Tensor = tokens + self.dropout(self.perceptron(self.perceptron_norm(tokens)))
        return output


class HistoryEncoder(nn.Module):
    """One token for each tick. A state holds the action before it, so actions need no tokens of their own."""

    def __init__(self, inputs: int, settings: Network) -> None:
        super().__init__()
        self.embed = nn.Linear(inputs, settings.width)
        self.tick = nn.Embedding(TICKS + 1, settings.width)
        nn.init.normal_(self.tick.weight, std=0.02)
        self.dropout = nn.Dropout(settings.dropout)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, states: Tensor, inputs: Tensor, last_only: bool = False) -> Tensor:
        """[batch, ticks, width] from the `inputs` at each of `states`, or at the last one only."""
        ticks_left = (states[..., INDEX["time_left"]] * TICKS + 0.25).round().long().clamp(0, TICKS)
        tokens = self.dropout(self.embed(inputs) + self.tick(ticks_left))
        with _mixed_precision(tokens.device.type):
            for block in self.blocks:
                tokens = block(tokens, last_only and block is self.blocks[-1])
        encoded: Tensor = self.norm(tokens)
        return encoded


def _mixed_precision(device: str) -> AbstractContextManager[object]:
    """bfloat16 for the blocks' products, while learning on a GPU that has it. The tokens and every head stay
    in fp32, since three digits are too few for a multiplier. Replay and export are fp32 throughout."""
    wanted = device in MIXED_PRECISION_DEVICES and torch.is_grad_enabled()
    if wanted and (device != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)):
        return torch.autocast(device, torch.bfloat16)
    return nullcontext()
