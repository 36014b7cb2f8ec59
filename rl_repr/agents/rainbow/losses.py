"""Rainbow's mathematics. Every function works per sample."""

import torch
from torch import Tensor


def project_distribution(
    *,
    probabilities: Tensor,
    returns: Tensor,
    factors: Tensor,
    support: Tensor,
    onto: Tensor | None = None,
) -> Tensor:
    """The distribution of returns + factors·Z on the support (Bellemare et al. 2017, eq. 7).

    Args:
        probabilities: [B, atoms] of Z.
        returns, factors: [B].
        support: [atoms] of Z.
        onto: [atoms] rising, at any spacing. None projects onto `support`, which must be even.

    Returns:
        [B, atoms]; each row sums to 1.
    """
    atoms = len(support)
    moved = returns.unsqueeze(1) + factors.unsqueeze(1) * support
    if onto is None:
        position = ((moved - support[0]) / (support[-1] - support[0])).clamp(0, 1) * (atoms - 1)
    else:  # the gaps that lie below it, and its share of the one that it is in
        position = ((moved.unsqueeze(2) - onto[:-1]) / onto.diff()).clamp(0, 1).sum(dim=2)
    distance = position.unsqueeze(2) - torch.arange(atoms, device=support.device)  # [B, from, to]
    return (probabilities.unsqueeze(1) @ (1 - distance.abs()).clamp(min=0)).squeeze(1)
