"""Temporal Alignment for History Representation (Ermolov et al.); see docs/tempal.md."""

from rl_repr.objectives.tempal.alignment import Alignment
from rl_repr.objectives.tempal.config import TempAlConfig
from rl_repr.objectives.tempal.networks import Embedder, HistoryBranch

__all__ = ["Alignment", "Embedder", "HistoryBranch", "TempAlConfig"]
