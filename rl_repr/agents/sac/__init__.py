"""Soft Actor-Critic (Haarnoja et al. 2018). Its settings also give RAD and DrQ."""
