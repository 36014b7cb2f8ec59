"""PPO's mathematics. Every function works per sample."""

import torch
from torch import Tensor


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


def entropy(log_probabilities: Tensor) -> Tensor:
    """[B, actions] to [B], in nats."""
    return -(log_probabilities.exp() * log_probabilities).sum(dim=1)


def inconsistency(*, plain: tuple[Tensor, Tensor], augmented: tuple[Tensor, Tensor]) -> Tensor:
    """[B] how far an augmented view moves the policy and the value (DrAC, Raileanu et al. 2021).

    Args:
        plain, augmented: [B, actions] log-probabilities and [B] values. `plain` gets no gradient.
    """
    log_target, target_values = (output.detach() for output in plain)
    log_probabilities, values = augmented
    divergence = (log_target.exp() * (log_target - log_probabilities)).sum(dim=1)
    return divergence + (values - target_values).square()
