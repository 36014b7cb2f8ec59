"""A pixel task that is learnt in about a minute, for tests and first tries."""

from typing import Any

import gymnasium as gym
import numpy as np


class Catch(gym.Env[np.ndarray, int]):
    """Move a paddle under a falling ball: stay (0), left (1) or right (2).

    A game is ten balls, each one a life. A catch pays 1 and every ball can be reached, so the
    best score is 10; any play that ignores the ball scores 2 on average.
    """

    BALLS = 10
    CELLS = 5
    CELL_PIXELS = 16

    def __init__(self) -> None:
        size = self.CELLS * self.CELL_PIXELS
        self.observation_space = gym.spaces.Box(0, 255, (size, size), np.uint8)
        self.action_space = gym.spaces.Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._balls_left = self.BALLS
        self._paddle = self.CELLS // 2
        self._drop_ball()
        return self._draw(), {"lives": self._balls_left}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._paddle = min(max(self._paddle + (0, -1, 1)[action], 0), self.CELLS - 1)
        self._ball_row += 1
        reward = 0.0
        if self._ball_row == self.CELLS - 1:
            reward = float(self._paddle == self._ball_column)
            self._balls_left -= 1
            self._drop_ball()
        return self._draw(), reward, self._balls_left == 0, False, {"lives": self._balls_left}

    def _drop_ball(self) -> None:
        self._ball_row, self._ball_column = 0, int(self.np_random.integers(self.CELLS))

    def _draw(self) -> np.ndarray:
        cells = np.zeros((self.CELLS, self.CELLS), np.uint8)
        cells[-1, self._paddle] = 160
        cells[self._ball_row, self._ball_column] = 255
        return cells.repeat(self.CELL_PIXELS, axis=0).repeat(self.CELL_PIXELS, axis=1)


gym.register("Catch-v0", entry_point=f"{__name__}:Catch")
