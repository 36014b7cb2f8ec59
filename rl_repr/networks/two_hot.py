"""Predicting numbers of any scale, as DreamerV3 does (Hafner et al. 2025)."""

import torch
from torch import Tensor, nn

BINS = 255


def symlog(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p()


class TwoHot(nn.Module):
    """A softmax over `BINS` values, whose symlogs are evenly spaced from −20 to 20."""

    bins: Tensor

    def __init__(self) -> None:
        super().__init__()
        positive = torch.linspace(0, 20, BINS // 2 + 1, dtype=torch.float64).expm1().float()
        self.register_buffer("bins", torch.cat([-positive[1:].flip(0), positive]), persistent=False)

    def mean(self, logits: Tensor) -> Tensor:
        """[..., BINS] to [...]. Mirrored bins are paired, or a uniform guess would not give 0."""
        probabilities, half = logits.softmax(dim=-1), BINS // 2
        excess = probabilities[..., half + 1 :] - probabilities[..., :half].flip(-1)
        return excess @ self.bins[half + 1 :]

    def loss(self, log_probabilities: Tensor, target: Tensor) -> Tensor:
        """The [...] cross-entropy against [...] targets, each split between its two neighbours."""
        target = target.detach().contiguous()
        above = torch.searchsorted(self.bins, target).clamp(1, BINS - 1)
        low, high = self.bins[above - 1], self.bins[above]
        share = ((target - low) / (high - low)).clamp(0, 1)
        both = log_probabilities.gather(-1, torch.stack([above - 1, above], dim=-1))
        return -(1 - share) * both[..., 0] - share * both[..., 1]
