"""Distributions over actions. When acting, they draw from the numpy generator of their group."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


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

    Attributes:
        explores: [B] bool, True where the action will be the one in `random_actions`.
    """

    def __init__(self, epsilon: float, rng: np.random.Generator, *, rows: int, actions: int):
        self.explores = torch.from_numpy(rng.random(rows) < epsilon)
        self.random_actions = torch.from_numpy(rng.integers(actions, size=rows))

    def choose(self, values: Tensor) -> Tensor:
        """Choose [B] actions, given [B, A] action values."""
        return torch.where(self.explores, self.random_actions, values.argmax(dim=1))
