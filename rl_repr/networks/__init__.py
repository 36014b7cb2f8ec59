"""Encoders, heads and augmentations."""

from rl_repr.networks.encoders import EncoderConfig

__all__ = ["EncoderConfig"]
