"""The losses of SimPLe's video model."""

import torch.nn.functional as F
from torch import Tensor

from rl_repr.compute import shares


def clipped_pixel_loss(*, logits: Tensor, frames: Tensor, floor: float) -> Tensor:
    """The [B] mean of max(0, cross-entropy − floor), so that a well-known background costs nothing.

    Args:
        logits: [B, H, W, C, 256].
        frames: [B, C, H, W] bytes.
    """
    targets = frames.permute(0, 2, 3, 1).flatten().long()
    entropies = F.cross_entropy(logits.flatten(0, 3), targets, reduction="none")
    return (entropies - floor).clamp(min=0).view(len(frames), -1).mean(dim=1)


def reward_loss(*, outputs: Tensor, rewards: Tensor) -> Tensor:
    """The [B] cross-entropy of [B, 3] logits of the signs, or the squared error of [B, 1] means."""
    if outputs.shape[1] == 1:
        return (outputs[:, 0] - rewards).square()
    return F.cross_entropy(outputs, rewards.sign().long() + 1, reduction="none")


def predicted_rewards(outputs: Tensor) -> Tensor:
    """[B] the mean, or the likeliest sign."""
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs.argmax(dim=1) - 1.0


def mean_where(losses: Tensor, counted: Tensor) -> Tensor:
    """The mean of the losses that are counted, or 0 if none is."""
    losses, counted = shares.whole((losses, counted))
    return (losses * counted).sum() / counted.sum().clamp(min=1)
