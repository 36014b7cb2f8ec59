"""PSRL and TempAl for RLlib, as thin adapters over our networks and losses."""

from rl_repr.rllib.configuring import configure, register

__all__ = ["configure", "register"]
