"""Standardises vector observations by their running mean and variance."""

import torch
from torch import Tensor, nn

# The number of vectors that the averages remember, so that they follow a changing policy.
_MEMORY = 1_000_000
_LARGEST = 10  # standard deviations


class Normalizer(nn.Module):
    """Only the learner measures. The statistics are buffers, so they travel with the weights.

    Args:
        flags: The positions of numbers that are 0 or 1. They stay as they are, since
            standardising would make a rare one huge.
        frozen: The first statistics that it gets stay as they are, for a frozen encoder.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor
    is_flag: Tensor

    def __init__(self, size: int, flags: tuple[int, ...] = (), *, frozen: bool = False) -> None:
        super().__init__()
        self.frozen = frozen
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("count", torch.zeros(1))
        self.register_buffer("is_flag", torch.zeros(size, dtype=torch.bool), persistent=False)
        self.is_flag[list(flags)] = True

    def forward(self, vectors: Tensor) -> Tensor:
        """Map [..., D] to [..., D]."""
        # The floor keeps the rounding errors of a constant from being blown up.
        deviation = self.variance.sqrt().maximum(1e-6 * self.mean.abs() + 1e-8)
        standard = ((vectors - self.mean) / deviation).clamp(-_LARGEST, _LARGEST)
        return torch.where(self.is_flag, vectors, standard)

    @torch.no_grad()
    def measure(self, vectors: Tensor) -> None:
        """Take in [B, D] vectors, in place and without reading a value back (Chan et al. 1979)."""
        if self.frozen and self.count:
            return
        variance, mean = torch.var_mean(vectors, dim=0, correction=0)
        share, gap = len(vectors) / self.count.add_(len(vectors)), mean - self.mean
        self.variance.lerp_(variance + (1 - share) * gap.square(), share)
        self.mean.lerp_(mean, share)
        self.count.clamp_(max=_MEMORY)
