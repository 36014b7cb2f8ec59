"""C51's atoms, placed by the returns that the learner meets."""

import torch
from torch import Tensor

from rl_repr.compute import shares

# Without a discount nothing bounds a value. Room is then left for this many n-step returns.
_UNDISCOUNTED_REPEATS = 1000


def largest_value(*, returns: Tensor, factors: Tensor) -> Tensor:
    """The least bound on |Z| that every sample's returns + factors·Z keeps: its own fixed point.

    It comes from rewards alone, yet holds whatever is bootstrapped. It is the largest reward over
    1 − γ only if that reward is seen to recur at every step, with no end to the episode.

    Args:
        returns, factors: [B], from `n_step_return`.
    """
    repeats = torch.where(factors < 1, 1 / (1 - factors), _UNDISCOUNTED_REPEATS)
    return shares.whole(returns.abs() * repeats).max()


def spread_atoms(*, low: Tensor, high: Tensor, atoms: int) -> Tensor:
    """[atoms] from [1] `low` to `high`: evenly spaced within ±1, and geometrically beyond.

    Values near the unit thus stay apart, however far the ends are.
    """
    shares = torch.linspace(0, 1, atoms, device=low.device)
    return low.asinh().lerp(high.asinh(), shares).sinh()
