"""Plays an environment with random actions, which gives the score that an agent has to beat."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from rl_repr.envs import EnvConfig
from rl_repr.envs.standalone import StandaloneEnv


def random_scores(protocol: EnvConfig, games: int, seed: int = 0) -> Iterator[float]:
    """Yield the score of each game under a run's protocol. Masked actions are never taken."""
    with closing(StandaloneEnv(protocol)) as env:
        env.action_space.seed(seed)
        for game in range(games):
            _, info = env.reset(seed=seed + 1 + game)  # Equal seeds would give equal draws.
            score, over = 0.0, False
            while not over:
                action = random_action(env.action_space, info.get("action_mask"))
                _, reward, terminated, truncated, info = env.step(action)
                score, over = score + float(reward), terminated or truncated
            yield score


def random_action(space: gym.Space, allowed: np.ndarray | None) -> Any:
    """Sample an action. `allowed` is flat, with one entry for each choice in each dimension."""
    if allowed is None:
        return space.sample()
    if isinstance(space, gym.spaces.Discrete):
        return space.sample(np.asarray(allowed, np.int8))
    if isinstance(space, gym.spaces.MultiDiscrete):
        sizes, first = space.nvec.ravel(), space.start
    else:
        assert isinstance(space, gym.spaces.MultiBinary)
        sizes, first = np.full(space.shape, 2).ravel(), np.zeros(space.shape, int)
    masks = np.split(allowed, np.cumsum(sizes)[:-1])
    choices = [space.np_random.choice(np.flatnonzero(mask)) for mask in masks]
    return (first + np.reshape(choices, space.shape)).astype(space.dtype)
