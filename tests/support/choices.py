"""Pixel tasks that wrong defaults get wrong, named as `choices:Id`."""

import gymnasium as gym
import numpy as np

from rl_repr.envs.toy import Reach

SIZE = 44  # the least at which PSRL has a flow


class Gamble(gym.Env):
    """Action 0 pays 1, and action 1 pays 10 half the time. Clipped, the first looks better."""

    def __init__(self, scale=1.0, length=1, cut=False, cost=0.0):
        self.observation_space = gym.spaces.Box(0, 255, (SIZE, SIZE), np.uint8)
        self.action_space = gym.spaces.Discrete(2)
        self._scale, self._length, self._cut, self._cost = scale, length, cut, cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._step = 0
        return self._draw(), {}

    def step(self, action):
        self._step += 1
        over, paid = self._step == self._length, 10 * self.np_random.integers(2) if action else 1
        reward = float(paid - self._cost) * self._scale
        return self._draw(), reward, over and not self._cut, over and self._cut, {}

    def _draw(self):
        image = np.zeros((SIZE, SIZE), np.uint8)
        y, x = self.np_random.integers(SIZE - 8, size=2)
        image[y : y + 8, x : x + 8] = 255  # it means nothing
        return image


class Corner(gym.Env):
    """Say which corner is lit. A game is one guess, and pays 1 if it is right."""

    def __init__(self):
        self.observation_space = gym.spaces.Box(0, 255, (84, 84), np.uint8)
        self.action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._corner = int(self.np_random.integers(4))
        image, ends = np.zeros((84, 84), np.uint8), (slice(8), slice(-8, None))
        image[ends[self._corner // 2], ends[self._corner % 2]] = 255
        return image, {}

    def step(self, action):
        return np.zeros((84, 84), np.uint8), float(action == self._corner), True, False, {}


class ScaledReach(Reach):
    def __init__(self, scale):
        super().__init__()
        self._scale = scale

    def step(self, action):
        image, reward, *rest = super().step(action)
        return image, reward * self._scale, *rest


def gamble(scale=1, length=1, cut=False, cost=0):
    """The id of a `Gamble`, for a run in this process."""
    return _registered(Gamble, scale=scale, length=length, cut=cut, cost=cost)


def reach(scale):
    return _registered(ScaledReach, scale=scale)


def _registered(kind, **arguments):
    name = "_".join(map(str, [kind.__name__, *arguments.values()])) + "-v0"
    if name not in gym.registry:
        gym.register(name, entry_point=kind, kwargs=arguments)
    return f"choices:{name}"


gym.register("Corner-v0", entry_point=Corner)
