"""Temporal Alignment for History Representation (Ermolov et al.): PPO with a learnt history."""
