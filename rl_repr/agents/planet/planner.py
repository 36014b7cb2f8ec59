"""The cross-entropy method (Algorithm 2 of PlaNet's paper)."""

from collections.abc import Callable

import torch
from torch import Tensor

from rl_repr.networks.chance import Chance


def plan(
    returns_of: Callable[[Tensor], Tensor],
    shape: tuple[int, int, int],
    *,
    iterations: int,
    candidates: int,
    elites: int,
    chance: Chance,
) -> Tensor:
    """The mean plan for each of N states, found from N(0, 1) with no warm start.

    Args:
        returns_of: Maps [N, candidates, K, A] plans in [−1, 1] to [N, candidates] returns.
        shape: (N, K, A), which the result has too.
    """
    mean, std = torch.zeros(shape)[:, None], torch.ones(shape)[:, None]
    for _ in range(iterations):
        plans = (mean + std * chance.normal(mean.expand(-1, candidates, -1, -1))).clamp(-1, 1)
        best = returns_of(plans).topk(elites, dim=1).indices
        chosen = plans.take_along_dim(best[..., None, None], dim=1)
        variance, mean = torch.var_mean(chosen, dim=1, correction=0, keepdim=True)
        std = (variance + 1e-6).sqrt()
    return mean[:, 0]
