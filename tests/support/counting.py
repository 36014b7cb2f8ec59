"""An environment whose every frame, reward and `info` says exactly where it came from."""

import gymnasium as gym
import numpy as np


class Counting(gym.Env):
    """A frame's first four rows hold the game's tag, its step, the last action and the lives.

    A life is lost every seven steps, and a game ends at random, by a time limit or for good.
    """

    def __init__(self, longest=40):
        self.observation_space = gym.spaces.Box(0, 255, (40, 40), np.uint8)
        self.action_space, self.longest = gym.spaces.Discrete(5), longest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.length = self.np_random.integers([1, 2], [256, self.longest])
        self.time, self.action = 0, 0
        return self.show()

    def step(self, action):
        self.time, self.action = self.time + 1, action
        frame, info = self.show()
        over = self.time == self.length
        return (
            frame,
            10.0 * self.time + action,
            over and self.tag % 2,
            over and not self.tag % 2,
            info,
        )

    def show(self):
        frame, lives = np.zeros((40, 40), np.uint8), 99 - self.time // 7
        frame[:4] = np.array([self.tag, self.time, self.action, lives])[:, None]
        place = {"position": {"time": self.time}, "pair": np.array([self.tag, self.action])}
        return frame, {"lives": lives, "label": "text", **place}


gym.register("Counting-v0", entry_point="counting:Counting")
ID, SETTINGS = "counting:Counting-v0", {"env.frame_size": 40}


def read(frames):
    """The tag, time, last action and lives of [..., 1, 40, 40] frames."""
    return np.moveaxis(frames[..., 0, :4, 0].astype(int), -1, 0)
