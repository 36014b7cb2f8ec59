"""PSRL and TempAl for RLlib, as thin adapters over our networks and losses; see docs/rllib.md."""

from rl_repr.rllib.configuring import configure, register

__all__ = ["configure", "register"]
