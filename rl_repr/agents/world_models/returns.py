"""Returns of imagined rollouts."""

import torch
from torch import Tensor


def lambda_returns(
    *, rewards: Tensor, discounts: Tensor, next_values: Tensor, trace_decay: Tensor | float
) -> Tensor:
    """R[t] = reward + discount·((1 − λ)·next value + λ·R[t + 1]). The last next value ends the sum.

    Args:
        rewards, discounts, next_values: [B, T].
        trace_decay: λ, as one number or [B, T].

    Returns:
        [B, T], with the gradients of all the arguments.
    """
    own = (rewards + discounts * (1 - trace_decay) * next_values).unbind(1)
    carried, returns = (discounts * trace_decay).unbind(1), [next_values[:, -1]]
    for step in reversed(range(len(own))):
        returns.append(own[step] + carried[step] * returns[-1])
    return torch.stack(returns[:0:-1], dim=1)
