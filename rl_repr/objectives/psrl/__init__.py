"""Paired Similarity Representation Learning (Choi et al.)."""

from rl_repr.objectives.psrl.objective import PSRL, PSRLConfig

__all__ = ["PSRL", "PSRLConfig"]
