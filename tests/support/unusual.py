"""Environments with unusual observations, returns or random numbers, named as `unusual:Id`."""

import random

import gymnasium as gym
import numpy as np
import torch

BYTES = gym.spaces.Box(0, 255, (12, 12), np.uint8)


class Showing(gym.Env):
    """Shows `draw(rng, steps)`, where `steps` counts over all its games."""

    def __init__(self, space=BYTES, draw=None, actions=None):
        self.observation_space, self.action_space = space, actions or gym.spaces.Discrete(2)
        self._draw, self.steps = draw or self._noise, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(self.np_random, self.steps), {}

    def step(self, action):
        self.steps += 1
        return self._draw(self.np_random, self.steps), float(np.sum(action)), False, False, {}

    def _noise(self, rng, _):
        space = self.observation_space
        return (rng.integers(2, size=space.shape) * space.high).astype(space.dtype)


class Loose(Showing):
    """From step `since` on, what `step` returns passes through `spoil`."""

    def __init__(self, spoil, since=1):
        super().__init__()
        self._spoil, self._since = spoil, since

    def step(self, action):
        returned = super().step(action)
        return self._spoil(*returned) if self.steps >= self._since else returned


def draws():
    return np.random.rand() + np.random.randn() + random.gauss() + float(torch.rand(()))


class Global(gym.Env):
    """Draws from every global generator at every chance, and ignores its seed."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = BYTES
    action_space = gym.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.made_with = draws()

    def reset(self, *, seed=None, options=None):
        self._stake = draws()
        return self.render()[..., 0], {}

    def step(self, action):
        reward = self.made_with + self._stake + draws() + action
        return self.render()[..., 0], reward, random.random() < 0.2, False, {}

    def render(self):
        return np.random.randint(256, size=(12, 12, 3), dtype=np.uint8)

    def close(self):
        draws()


def register(monkeypatch, make, **options):
    """The id of an environment that exists for one test, in this process."""
    spec = gym.envs.registration.EnvSpec("Unusual-v0", make, **options)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    return f"unusual:{spec.id}"


def box(shape, high=255, dtype=np.uint8):
    return gym.spaces.Box(0, high, shape, dtype)


def stacked(count, shape):
    return gym.wrappers.FrameStackObservation(Showing(box(shape)), count)


gym.register("Global-v0", Global)
gym.register("Stacked-v0", lambda: stacked(4, (20, 20)), max_episode_steps=10)
gym.register("Grid-v0", lambda: Showing(box((10, 10, 7), 1, bool)), max_episode_steps=10)
gym.register("Late-v0", lambda: Loose(lambda *step: step[:4], since=30), max_episode_steps=10)
