"""The optimiser and the gradient step that every learner shares."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


def fused_adam(
    parameters: Iterable[nn.Parameter], *, learning_rate: float, epsilon: float = 1e-8
) -> torch.optim.Adam:
    """Adam, for parameters that already have their device and layout.

    The fused step pairs elements by their place in memory, unchecked. Gradients and moments must
    keep their parameter's channels-last layout, or it silently mixes them up.
    """
    return torch.optim.Adam(parameters, learning_rate, eps=epsilon, fused=True)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor, max_norm: float | None) -> Tensor:
    """Take one step down `loss`, and return the gradient's norm before clipping."""
    parameters = optimizer.param_groups[0]["params"]
    optimizer.zero_grad()
    loss.backward()
    norm = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
    if max_norm is not None:
        nn.utils.clip_grads_with_norm_(parameters, max_norm, norm)
    optimizer.step()
    return norm
