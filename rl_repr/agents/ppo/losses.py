"""PPO's mathematics. Every function works per sample."""

from typing import Any

import torch
from torch import Tensor

from rl_repr.networks.distributions import Distribution


def generalized_advantages(
    *,
    rewards: Tensor,
    values: Tensor,
    bootstrap_values: Tensor,
    terminal: Tensor,
    cut: Tensor,
    discount: float,
    trace_decay: float,
) -> Tensor:
    """GAE (Schulman et al. 2016). No sum runs past the end of an episode.

    Args:
        rewards, values: [E, T].
        bootstrap_values: [K] of the states that follow the K `cut` steps, in row-major order.
        terminal: [E, T] bool, True where nothing follows.
        cut: [E, T] bool. Each row's last step is either terminal or cut.
        trace_decay: λ.

    Returns:
        [E, T] advantages.
    """
    next_values = values.roll(-1, dims=1).masked_scatter(cut, bootstrap_values) * ~terminal
    advantages = rewards + discount * next_values - values
    carried = discount * trace_decay * ~(terminal | cut)
    for step in reversed(range(advantages.shape[1] - 1)):
        advantages[:, step] += carried[:, step] * advantages[:, step + 1]
    return advantages


def clipped_policy_loss(*, ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """[B] the negative of PPO's eq. 7, from [B] probability ratios and advantages."""
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)


def inconsistency(
    *, plain: tuple[Distribution, Tensor], augmented: tuple[Distribution, Tensor]
) -> Tensor:
    """[B] how far an augmented view moves the policy and the value (DrAC, Raileanu et al. 2021).

    Args:
        plain, augmented: The actions' distribution and [B] values. `plain` gets no gradient.
    """
    target: Any = type(plain[0])(*(parameter.detach() for parameter in plain[0]))
    return target.kl(augmented[0]) + (augmented[1] - plain[1].detach()).square()
