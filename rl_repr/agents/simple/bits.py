"""The discrete latent of SimPLe's model: bits of ±1, which stand for what chance did in a step."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.agents.simple.layers import Conv, Inject, Position
from rl_repr.compute import shares
from rl_repr.networks.chance import LEARNING

_HEADS = 4
_PRIOR_SIZE = 128


class BitPosterior(nn.Module):
    """Maps two [B, H, W, C] frames and the [B, A] action between them to [B, bits] logits."""

    def __init__(self, shape: tuple[int, ...], actions: int, width: int, bits: int) -> None:
        super().__init__()
        narrow, wide = 4 * width // 3, 16 * width // 3
        self.inputs = nn.Sequential(nn.Linear(2 * shape[0], width), Position(*shape[1:], width))  # type: ignore[call-arg]
        self.action = Inject(actions, width)
        self.convolutions = nn.ModuleList([Conv(width, narrow, 8, 4), Conv(narrow, wide, 8, 4)])
        self.pools = nn.ModuleList([_AttentionPool(narrow), _AttentionPool(wide)])
        self.output = nn.Linear(2 * (narrow + wide), bits)

    def forward(self, frame: Tensor, following: Tensor, actions: Tensor) -> Tensor:
        maps, pooled = self.action(self.inputs(torch.cat([frame, following], dim=3)), actions), []
        for convolution, pool in zip(self.convolutions, self.pools, strict=True):
            pooled.append(pool(maps := convolution(maps)))
            maps = maps.relu()
        return self.output(torch.cat(pooled, dim=1))


class _AttentionPool(nn.Module):
    """Maps [B, H, W, C] to [B, 2·C], from the cells' plain mean and four weighted ones."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attention = nn.Linear(channels, _HEADS)
        self.output = nn.Linear((_HEADS + 1) * channels, 2 * channels)

    def forward(self, maps: Tensor) -> Tensor:
        cells = maps.flatten(1, 2)
        attended = self.attention(cells).softmax(dim=1).mT @ cells
        return self.output(torch.cat([attended.flatten(1), cells.mean(dim=1)], dim=1))


class BitPrior(nn.Module):
    """An LSTM that gives the bits a byte at a time, from [B, inputs] features of the last frame."""

    place_values: Tensor

    def __init__(self, inputs: int, bits: int, dropout: float) -> None:
        super().__init__()
        self.bytes = bits // 8
        self.start = nn.Linear(inputs, 3 * _PRIOR_SIZE)
        self.cell = nn.LSTMCell(_PRIOR_SIZE, _PRIOR_SIZE)
        self.embedding = nn.Embedding(256, _PRIOR_SIZE)
        self.output, self.dropout = nn.Linear(_PRIOR_SIZE, 256), nn.Dropout(dropout)
        nn.init.xavier_uniform_(self.embedding.weight)
        self.register_buffer("place_values", 2 ** torch.arange(8), persistent=False)

    def loss(self, features: Tensor, bits: Tensor) -> Tensor:
        """The [B] mean cross-entropy of the bytes of [B, bits], each given those before it."""
        targets = ((bits > 0).unflatten(1, (-1, 8)) * self.place_values).sum(dim=2)
        logits, _ = self._unroll(features, targets)
        return F.cross_entropy(logits.mT, targets, reduction="none").mean(dim=1)

    @torch.no_grad()
    def sample(self, features: Tensor) -> Tensor:
        """[B, bits]."""
        _, drawn = self._unroll(features, None)
        return 2.0 * (drawn[..., None] // self.place_values % 2).flatten(1) - 1

    def _unroll(self, features: Tensor, given: Tensor | None) -> tuple[Tensor, Tensor]:
        """[B, bytes, 256] logits, and the [B, bytes] that were `given` or else drawn."""
        inputs, hidden, cell = self.start(features).chunk(3, dim=1)
        logits, chosen, drop = [], [], nn.Identity() if given is None else self.dropout
        for place in range(self.bytes):
            hidden, cell = self.cell(inputs, (hidden, cell))
            logits.append(self.output(drop(hidden)))
            chosen.append(LEARNING.choose(logits[-1]) if given is None else given[:, place])
            inputs = drop(self.embedding(chosen[-1]))
        return torch.stack(logits, dim=1), torch.stack(chosen, dim=1)


def noisy_bits(logits: Tensor, *, from_prior: Tensor, progress: Tensor) -> Tensor:
    """The [B, bits] that the model trains with. Their own gradient is that of a tanh.

    Args:
        progress: From 0 to 1, the chance that a bit is a sign instead of the tanh itself. Half of
            it is the chance that the prior's bit replaces it.
    """
    soft = (logits + 0.2 * shares.drawn_like(torch.randn_like, logits)).tanh()
    signs = soft + (torch.where(soft > 0, 1, -1) - soft).detach()
    uniform = partial(shares.drawn_like, torch.rand_like, soft)
    signs = torch.where(uniform() < 0.1, -signs, signs)
    bits = torch.where(uniform() < progress, signs, soft)
    return torch.where(uniform() < progress / 2, from_prior, bits)
