"""Weights in; chunks and scores out."""

from rl_actors.collector import Collector
from rl_actors.evaluator import Evaluator

__all__ = ["Collector", "Evaluator"]
