"""One source of noise for networks that sample both while they act and while they learn."""

from typing import NamedTuple

import torch
from torch import Tensor

from rl_repr.compute import shares


class Chance(NamedTuple):
    """Each method gives noise with the shape of its argument.

    Attributes:
        generator: None is torch's global one, which updates use.
        certain: There is no noise, so that every sample is its distribution's middle or mode.
    """

    generator: torch.Generator | None = None
    certain: bool = False

    def uniform(self, like: Tensor) -> Tensor:
        if self.certain:
            return torch.full_like(like, 0.5)
        return shares.drawn(torch.rand, *like.shape, generator=self.generator, device=like.device)

    def normal(self, like: Tensor) -> Tensor:
        if self.certain:
            return torch.zeros_like(like)
        return shares.drawn(torch.randn, *like.shape, generator=self.generator, device=like.device)

    def choose(self, logits: Tensor) -> Tensor:
        """Sample [...] indices from [..., classes] logits, as the largest under Gumbel noise."""
        if self.certain:
            return logits.argmax(dim=-1)
        gumbel = -(-self.uniform(logits).clamp(min=1e-20).log()).log()
        return (logits + gumbel).argmax(dim=-1)


LEARNING, CERTAIN = Chance(), Chance(certain=True)
