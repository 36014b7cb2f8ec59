"""Temporal alignment (section III-A): the loss that alone trains TempAl's encoder."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from rl_repr.acceleration import compilable
from rl_repr.networks.augment import random_shift
from rl_repr.networks.layers import to_unit_range
from rl_repr.objectives.base import spread
from rl_repr.objectives.tempal.config import TempAlConfig
from rl_repr.objectives.tempal.networks import Embedder
from rl_repr.optimization import descend, fused_adam


def alignment_loss(embeddings: Tensor, *, temperature: float) -> tuple[Tensor, Tensor]:
    """Eq. 1, from each frame of a pair to the other. The batch's other frames are negatives.

    Args:
        embeddings: [B, 2, D] unit vectors.

    Returns:
        [B] losses, summed over both directions, and [B, 2] bools: the partner was the nearest.
    """
    points = embeddings.flatten(0, 1)
    logits = (points / temperature) @ points.T
    logits.diagonal().fill_(-torch.inf)
    partners = torch.arange(len(points), device=points.device) ^ 1
    losses = F.cross_entropy(logits, partners, reduction="none")
    return losses.view(-1, 2).sum(dim=1), (logits.argmax(dim=1) == partners).view(-1, 2)


def align(
    embedder: Embedder, pairs: Tensor, config: TempAlConfig, autocast: Callable[[], torch.autocast]
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss of [B, 2, C, H, W] bytes, each frame shifted by itself, and scalars to log."""
    frames = random_shift(pairs.flatten(0, 1).unsqueeze(1), config.shift, "circular")
    with autocast():
        embeddings = embedder(to_unit_range(frames.squeeze(1)))
    losses, found = alignment_loss(embeddings.unflatten(0, (-1, 2)), temperature=config.temperature)
    logged = {"loss": losses.detach().mean(), "accuracy": found.float().mean()}
    return losses.mean(), logged | {"spread": spread(embeddings)}


class Alignment:
    """Trains an encoder, with an optimiser of its own."""

    def __init__(
        self, config: TempAlConfig, embedder: Embedder, autocast: Callable[[], torch.autocast]
    ) -> None:
        self.config = config
        self.embedder = embedder
        self.autocast = autocast
        self.optimizer = fused_adam(embedder.parameters(), learning_rate=config.learning_rate)

    def update(self, pairs: Tensor) -> dict[str, Tensor]:
        """One step on [B, 2, C, H, W] bytes."""
        loss, logged = self.loss(pairs)
        descend(self.optimizer, loss, max_norm=None)
        self.embedder.version += 1
        return logged

    @compilable
    def loss(self, pairs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return align(self.embedder, pairs, self.config, self.autocast)
