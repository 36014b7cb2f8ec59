"""The unit in which an agent learns values, so that the scale of the rewards changes nothing."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rl_repr.compute import shares

# The returns that the average remembers: enough to hold a rare large one.
_MEMORY = 1_000_000


class RewardScale(nn.Module):
    """The root mean square of the non-zero returns that the learner has met.

    Zeros are left out, so that a sparse task's unit is the size of its reward. The returns are
    sums of rewards alone: a bootstrapped value could feed on its own scale.

    Args:
        measured: If not, the unit is the environment's own, and there is no state to save.

    Attributes:
        unit: [1] what a network's 1 is worth. Until a reward is met it is 0, as every value is.
    """

    unit: Tensor
    mean_square: Tensor
    count: Tensor

    def __init__(self, *, measured: bool) -> None:
        super().__init__()
        self.measured = measured
        self.register_buffer("unit", torch.full((1,), float(not measured)), persistent=measured)
        for name in ("mean_square", "count"):
            self.register_buffer(name, torch.zeros(1, dtype=torch.float64), persistent=measured)

    @property
    def divisor(self) -> Tensor:
        """[1] the unit, or 1 while there is none."""
        return self.unit + (self.unit == 0)

    @torch.no_grad()
    def measure(self, returns: Tensor, outputs: Iterable[nn.Module] = ()) -> None:
        """Take in discounted sums of rewards, in place and without reading a value back.

        Args:
            outputs: Linear layers that give values. They are rescaled to mean in the new unit
                what they meant in the old (PopArt, van Hasselt et al. 2016).
        """
        returns = shares.whole(returns)
        before, count = self.unit.clone(), (returns != 0).sum()
        self.count.add_(count)
        surprise = returns.to(self.mean_square.dtype).square().sum() - count * self.mean_square
        self.mean_square.add_(surprise / self.count.clamp(min=1))
        self.count.clamp_(max=_MEMORY)
        self.unit.copy_(self.mean_square.sqrt())
        ratio = torch.where(before > 0, before / self.unit, 1)
        for layer in outputs:
            for parameter in layer.parameters():
                parameter.mul_(ratio)
