"""An environment of one's own, with pixels and a continuous action: `hover:Hover-v0`."""

from typing import Any

import gymnasium as gym
import numpy as np

SIZE = 48  # pixels
GRAVITY = 9.8
TICK = 0.05  # seconds


class Hover(gym.Env):
    """Set a balloon's lift, in m/s², to hold it at a line. Touching floor or ceiling ends it."""

    observation_space = gym.spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)
    action_space = gym.spaces.Box(7, 13, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)  # seeds np_random, so that runs repeat
        self.height, self.goal = self.np_random.uniform(0.3, 0.7, 2)
        self.speed = 0.0
        return self.draw(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.speed += TICK * (float(action[0]) - GRAVITY)
        self.height += TICK * self.speed
        crashed = not 0 < self.height < 1
        return self.draw(), 1 - abs(self.height - self.goal), crashed, False, {}

    def draw(self) -> np.ndarray:
        image = np.zeros((SIZE, SIZE, 3), np.uint8)
        heights = np.linspace(1, 0, SIZE)
        image[abs(heights - self.goal) < 0.03, :, 0] = 255
        image[abs(heights - self.height) < 0.08, 18:30, 1] = 255
        return image


gym.register("Hover-v0", Hover, max_episode_steps=100)
