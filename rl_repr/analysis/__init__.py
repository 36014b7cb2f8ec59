"""Scores, statistics, reports, pictures and videos."""

from rl_repr.analysis.statistics import (
    Estimate,
    aggregates,
    human_normalised,
    performance_profile,
    probability_of_improvement,
    relative_improvement,
)

__all__ = [
    "Estimate",
    "aggregates",
    "human_normalised",
    "performance_profile",
    "probability_of_improvement",
    "relative_improvement",
]
