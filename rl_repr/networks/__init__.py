"""Encoders, heads, action distributions and augmentations."""

from rl_repr.networks.distributions import Categorical, EpsilonGreedy, SquashedGaussian
from rl_repr.networks.encoders import EncoderConfig
from rl_repr.networks.heads import Head

__all__ = ["Categorical", "EncoderConfig", "EpsilonGreedy", "Head", "SquashedGaussian"]
