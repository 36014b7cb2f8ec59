"""SAC's mathematics (Haarnoja et al. 2018, "Algorithms and Applications"), per sample."""

from torch import Tensor


def soft_value(*, q_values: Tensor, log_density: Tensor, temperature: Tensor) -> Tensor:
    """[B] eq. 3, from the twin critics' [B, 2] values of an action and its [B] log-density."""
    return q_values.amin(dim=1) - temperature * log_density


def critic_loss(*, q_values: Tensor, target: Tensor) -> Tensor:
    """[B] squared errors of [B, 2] values, summed over the twins (eq. 5, without its ½)."""
    return (q_values - target.unsqueeze(1)).square().sum(dim=1)


def temperature_loss(*, temperature: Tensor, log_density: Tensor, target_entropy: float) -> Tensor:
    """[B] eq. 18. It raises the temperature while the entropy is below its target."""
    return temperature * (-log_density.detach() - target_entropy)
