"""Batches in; weights, priorities and checkpoints out."""

from rl_learner.learner import Learner

__all__ = ["Learner"]
