"""Auxiliary losses, and the classes for writing your own."""

from rl_repr.config import ObjectiveConfig
from rl_repr.objectives.base import Objective, masked_mean, spread
from rl_repr.objectives.combined import Objectives
from rl_repr.objectives.host import Context, Host, MovingAverage, View

__all__ = [
    "Context",
    "Host",
    "MovingAverage",
    "Objective",
    "ObjectiveConfig",
    "Objectives",
    "View",
    "masked_mean",
    "spread",
]
