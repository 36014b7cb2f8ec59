"""Environments whose pixels say where they came from, named as `scripted:Id`."""

import random
import time
from itertools import count

import gymnasium as gym
import numpy as np

from rl_repr.envs.toy import Catch

SIZE = 36  # the least that the Nature convolutions take; set env.frame_size to it


class Scripted(gym.Env):
    """Pixels 0 to 2 of the top row hold a tag drawn from the seed, the game and the step.

    Args:
        lengths: A game's steps. Environments take turns through these as they are made.
        cut: The game ends by a time limit, not by its own rules.
        life_steps: A life is lost after this many steps, and only that step pays.
    """

    made = count()

    def __init__(self, lengths=(5,), cut=False, reward=1.0, life_steps=None, actions=None):
        self.observation_space = gym.spaces.Box(0, 255, (SIZE, SIZE), np.uint8)
        self.action_space = actions or gym.spaces.Discrete(3)
        self._length = lengths[next(self.made) % len(lengths)]
        self._cut, self._reward, self._life_steps = cut, reward, life_steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self._tag, self._game = self.np_random.integers(1, 256), -1
        self._game, self._step = self._game + 1, 0
        return self._frame(), self._info()

    def step(self, action):
        assert action in self.action_space
        self._step, self.last_action = self._step + 1, action
        over = self._step == self._length
        reward = self._reward * (self._step % (self._life_steps or 1) == 0)
        return self._frame(), reward, over and not self._cut, over and self._cut, self._info()

    def _info(self):
        if self._life_steps is None:
            return {}
        return {"lives": self._length // self._life_steps - self._step // self._life_steps}

    def _frame(self):
        frame = np.zeros((SIZE, SIZE), np.uint8)
        frame[0, :3] = self._tag, self._game % 256, self._step % 256
        return frame


def read(frames):
    """[..., C, H, W] frames as [..., 3]: tag, game and step. Black padding has tag 0."""
    return np.asarray(frames)[..., 0, 0, :3].astype(int)


class SlowCatch(Catch):
    """Catch, with delays that differ from run to run."""

    def step(self, action):
        time.sleep(random.SystemRandom().choice([0, 0, 0, 0.002, 0.02]))
        return super().step(action)


class Unrepeatable(Scripted):
    """Its games begin alike, but from the third step on they show what no seed decides."""

    def __init__(self):
        super().__init__(lengths=(50,))

    def _frame(self):
        frame = super()._frame()
        frame[1, :8] = list(random.SystemRandom().randbytes(8)) if self._step > 2 else 0
        return frame


class Crashing(Scripted):
    def step(self, action):
        raise ZeroDivisionError("the simulator fell over")


gym.register("Ends-v0", Scripted)
gym.register("Cut-v0", Scripted, kwargs={"cut": True})
gym.register("Steered-v0", Scripted, kwargs={"actions": gym.spaces.Box(-1, 1, (2,))})
gym.register(
    "SteeredCut-v0", Scripted, kwargs={"actions": gym.spaces.Box(-1, 1, (2,)), "cut": True}
)
gym.register("ThreeAndSeven-v0", Scripted, kwargs={"lengths": (3, 7)})
gym.register("ShortAndLong-v0", Scripted, kwargs={"lengths": (10, 1000)})
gym.register("Long-v0", Scripted, kwargs={"lengths": (1000,)})
gym.register("Lives-v0", Scripted, kwargs={"lengths": (12,), "reward": 7.0, "life_steps": 4})
gym.register("SlowCatch-v0", SlowCatch)
gym.register("Unrepeatable-v0", Unrepeatable)
gym.register("Crashing-v0", Crashing)
