"""Distributions over actions. When acting, they draw from the numpy generator of their group."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# The logit of a masked action. Its probability is exactly 0, but −∞ would make the entropy NaN.
RULED_OUT = -1e30


class Categorical(NamedTuple):
    """One of A actions for each of B rows, given their [B, A] log-probabilities."""

    log_probabilities: Tensor

    def mode(self) -> Tensor:
        return self.log_probabilities.argmax(dim=1)

    def sample(self, rng: np.random.Generator) -> Tensor:
        """Sample [B] actions. The largest logit under Gumbel noise is a sample from the softmax."""
        noise = torch.from_numpy(rng.gumbel(size=self.log_probabilities.shape))
        return (self.log_probabilities + noise).argmax(dim=1)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probabilities.gather(1, actions.unsqueeze(1)).squeeze(1)

    def entropy(self) -> Tensor:
        """Return the [B] entropies, in nats."""
        return -(self.log_probabilities.exp() * self.log_probabilities).sum(dim=1)

    def kl(self, other: "Categorical") -> Tensor:
        """Return the [B] divergences KL(self ‖ other)."""
        own = self.log_probabilities
        return (own.exp() * (own - other.log_probabilities)).sum(dim=1)


class MultiCategorical(NamedTuple):
    """Independent choices in P parts, given [B, P, A] log-probabilities. Actions are [B, P]."""

    log_probabilities: Tensor

    def mode(self) -> Tensor:
        return self.log_probabilities.argmax(dim=2)

    def sample(self, rng: np.random.Generator) -> Tensor:
        return self._by_row(self._parts().sample(rng))

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._by_row(self._parts().log_prob(actions.flatten())).sum(dim=1)

    def entropy(self) -> Tensor:
        return self._by_row(self._parts().entropy()).sum(dim=1)

    def kl(self, other: "MultiCategorical") -> Tensor:
        return self._by_row(self._parts().kl(other._parts())).sum(dim=1)

    def _parts(self) -> Categorical:
        return Categorical(self.log_probabilities.flatten(0, 1))

    def _by_row(self, values: Tensor) -> Tensor:
        return values.view(self.log_probabilities.shape[:2])


class Gaussian(NamedTuple):
    """Independent normal numbers, with [B, A] means and log deviations. Environments clip them."""

    mean: Tensor
    log_std: Tensor

    def mode(self) -> Tensor:
        return self.mean

    def sample(self, rng: np.random.Generator) -> Tensor:
        noise = torch.from_numpy(rng.standard_normal(self.mean.shape, np.float32))
        return self.mean + self.log_std.exp() * noise

    def log_prob(self, actions: Tensor) -> Tensor:
        noise = (actions - self.mean) / self.log_std.exp()
        return (-noise.square() / 2 - self.log_std - math.log(2 * math.pi) / 2).sum(dim=1)

    def entropy(self) -> Tensor:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(dim=1)

    def kl(self, other: "Gaussian") -> Tensor:
        log_ratio, gap = (
            self.log_std - other.log_std,
            (self.mean - other.mean) / other.log_std.exp(),
        )
        return (((2 * log_ratio).exp() + gap.square() - 1) / 2 - log_ratio).sum(dim=1)


Distribution = Categorical | MultiCategorical | Gaussian


class SquashedGaussian(NamedTuple):
    """The tanh of a Gaussian with a [B, A] mean and log deviation (Haarnoja et al. 2018)."""

    mean: Tensor
    log_std: Tensor

    def mode(self) -> Tensor:
        return self.mean.tanh()

    def sample(self, rng: np.random.Generator) -> Tensor:
        return self.rsample(torch.from_numpy(rng.standard_normal(self.mean.shape, np.float32)))[0]

    def rsample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Turn normal noise into [B, A] actions and their [B] log-densities (appendix C)."""
        raw = self.mean + self.log_std.exp() * noise
        log_gaussian = -noise.square() / 2 - self.log_std - math.log(2 * math.pi) / 2
        # log(1 − tanh²), in a form that stays finite when tanh saturates.
        log_slope = 2 * (math.log(2) - raw - F.softplus(-2 * raw))
        return raw.tanh(), (log_gaussian - log_slope).sum(dim=1)


class EpsilonGreedy:
    """The best of A actions for each of B rows, or with probability ε a uniform one.

    It draws before it sees any values, so a policy can skip its network when every row explores.

    Args:
        mask: [B, A] bool, True where an action is allowed. None allows them all.

    Attributes:
        explores: [B] bool, True where the action will be the one in `random_actions`.
    """

    def __init__(
        self,
        epsilon: float,
        rng: np.random.Generator,
        *,
        rows: int,
        actions: int,
        mask: Tensor | None = None,
    ) -> None:
        self.explores, self._mask = torch.from_numpy(rng.random(rows) < epsilon), mask
        if mask is None:
            self.random_actions = torch.from_numpy(rng.integers(actions, size=rows))
        else:
            self.random_actions = best_actions(torch.from_numpy(rng.random(mask.shape)), mask)

    def choose(self, values: Tensor) -> Tensor:
        """Choose [B] actions, given [B, A] action values."""
        return torch.where(self.explores, self.random_actions, best_actions(values, self._mask))


def best_actions(values: Tensor, mask: Tensor | None) -> Tensor:
    """Return the [B] best of the actions that a [B, A] mask allows, given [B, A] values."""
    return (values if mask is None else values.where(mask, -math.inf)).argmax(dim=1)
