"""Encoders, heads, action distributions and augmentations."""

from rl_repr.networks.distributions import (
    Categorical,
    EpsilonGreedy,
    Gaussian,
    MultiCategorical,
    SquashedGaussian,
    best_actions,
)
from rl_repr.networks.encoders import EncoderConfig
from rl_repr.networks.heads import Head

__all__ = [
    "Categorical",
    "EncoderConfig",
    "EpsilonGreedy",
    "Gaussian",
    "Head",
    "MultiCategorical",
    "SquashedGaussian",
    "best_actions",
]
