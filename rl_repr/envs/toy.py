"""Pixel tasks that are learnt in about a minute, for tests and first tries."""

from typing import Any

import gymnasium as gym
import numpy as np


class Catch(gym.Env[np.ndarray, int]):
    """Move a paddle under a falling ball: stay (0), left (1) or right (2).

    A game is ten balls, each one a life. A catch pays 1 and every ball can be reached, so the
    best score is 10; any play that ignores the ball scores 2 on average.
    """

    BACKGROUND = 0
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
        self._paddle = self._moved(action)
        self._ball_row += 1
        reward = 0.0
        if self._ball_row == self.CELLS - 1:
            reward = float(self._paddle == self._ball_column)
            self._balls_left -= 1
            self._drop_ball()
        return self._draw(), reward, self._balls_left == 0, False, {"lives": self._balls_left}

    def true_state(self) -> dict[str, Any]:
        ball = {"ball_x": self._ball_column, "ball_y": self._ball_row}
        return {"position": ball | {"paddle_x": self._paddle}}

    def _moved(self, action: int) -> int:
        return min(max(self._paddle + (0, -1, 1)[action], 0), self.CELLS - 1)

    def _drop_ball(self) -> None:
        self._ball_row, self._ball_column = 0, int(self.np_random.integers(self.CELLS))

    def _draw(self) -> np.ndarray:
        cells = np.zeros((self.CELLS, self.CELLS), np.uint8)
        cells[-1, self._paddle] = 160
        return self._ball_over(cells)

    def _ball_over(self, cells: np.ndarray) -> np.ndarray:
        cells[self._ball_row, self._ball_column] = 255
        return cells.repeat(self.CELL_PIXELS, axis=0).repeat(self.CELL_PIXELS, axis=1)


class Recall(gym.Env[np.ndarray, int]):
    """Say which side a light was on, left (0) or right (1), some time after it has gone out.

    A game is ten trials, each one a life: the light shows for four steps, the screen is grey for
    six, and then a bar asks for the answer. Other actions are ignored. A right answer pays 1, so
    the best score is 10; a policy that sees no more than the last seven frames scores 5 on average.
    """

    BACKGROUND = 40
    TRIALS = 10
    CUE_STEPS = 4
    DELAY_STEPS = 6
    CELL_PIXELS = 28

    def __init__(self) -> None:
        size = 3 * self.CELL_PIXELS
        self.observation_space = gym.spaces.Box(0, 255, (size, size), np.uint8)
        self.action_space = gym.spaces.Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._trials_left = self.TRIALS
        self._begin_trial()
        return self._draw(), {"lives": self._trials_left}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = 0.0
        if self._asking:
            reward = float(action == self._side)
            self._trials_left -= 1
            self._begin_trial()
        else:
            self._clock += 1
        return self._draw(), reward, self._trials_left == 0, False, {"lives": self._trials_left}

    def true_state(self) -> dict[str, Any]:
        return {"side": self._side, "clock": self._clock}

    @property
    def _asking(self) -> bool:
        return self._clock == self.CUE_STEPS + self.DELAY_STEPS

    def _begin_trial(self) -> None:
        self._clock, self._side = 0, int(self.np_random.integers(2))

    def _draw(self) -> np.ndarray:
        cells = np.full((3, 3), self.BACKGROUND, np.uint8)
        if self._clock < self.CUE_STEPS:
            cells[:2, 2 * self._side] = 255
        elif self._asking:
            cells[2] = 160
        return cells.repeat(self.CELL_PIXELS, axis=0).repeat(self.CELL_PIXELS, axis=1)


class Reach(gym.Env[np.ndarray, np.ndarray]):
    """Steer a green square from anywhere onto the red one in the middle, by its velocity (x, y).

    A game is 20 steps. Each pays 1 on the target, falling to 0 at half the arena's width from it.
    Heading straight there scores about 19; standing still or moving at random, about 5.
    """

    BACKGROUND = 0
    STEPS = 20
    SPEED = 0.15  # as a share of the arena's width
    PIXELS = 64
    SQUARE = 16
    TARGET = np.array([0.5, 0.5])

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (self.PIXELS, self.PIXELS, 3), np.uint8)
        self.action_space = gym.spaces.Box(-self.SPEED, self.SPEED, (2,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._place()
        self._steps = 0
        return self._draw(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._position = self._moved(action)
        self._steps += 1
        reward = max(1 - 2 * float(np.linalg.norm(self._position - self._target)), 0)
        return self._draw(), reward, False, self._steps == self.STEPS, {}

    def true_state(self) -> dict[str, Any]:
        names = ("hand_x", "hand_y", "target_x", "target_y")
        return {"position": dict(zip(names, (*self._position, *self._target), strict=True))}

    def _place(self) -> None:
        self._position, self._target = self.np_random.random(2), self.TARGET

    def _moved(self, action: np.ndarray) -> np.ndarray:
        return (self._position + action).clip(0, 1)

    def _draw(self) -> np.ndarray:
        return self._squares(self._target, self._position)

    def _squares(self, *places: np.ndarray) -> np.ndarray:
        image = np.zeros((self.PIXELS, self.PIXELS, 3), np.uint8)
        for channel, place in enumerate(places):
            x, y = np.rint(place * (self.PIXELS - self.SQUARE)).astype(int)
            image[y : y + self.SQUARE, x : x + self.SQUARE, channel] = 255
        return image


class Track(gym.Env[np.ndarray, int]):
    """Keep a paddle under a ball that bounces around: stay (0), left (1) or right (2).

    A game is 100 steps. Each pays 1 right under the ball, falling to 0 at `REACH` pixels from it.
    Following the ball scores about 90, and playing blind about 40. Both move a few pixels a step,
    as an Atari game's sprites do, so there is a flow to learn.
    """

    BACKGROUND = 30
    STEPS = 100
    PIXELS = 48
    BALL = 12  # diameter
    PADDLE = (16, 6)  # width and height
    PADDLE_SPEED = 4
    REACH = 16

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (self.PIXELS, self.PIXELS), np.uint8)
        self.action_space = gym.spaces.Discrete(3)
        # The furthest that the ball's middle goes, as (x, y).
        self._limits = np.array([self.PIXELS, self.PIXELS - self.PADDLE[1]]) - self.BALL // 2

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._ball = self.np_random.integers(self.BALL // 2, self._limits)
        self._velocity = self.np_random.choice([-3, -2, 2, 3], size=2)
        self._paddle, self._steps = self.PIXELS // 2, 0
        return self._draw(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        half = self.PADDLE[0] // 2
        moved = self._paddle + (0, -1, 1)[action] * self.PADDLE_SPEED
        self._paddle = min(max(moved, half), self.PIXELS - half)
        ahead = self._ball + self._velocity
        self._velocity[(ahead < self.BALL // 2) | (ahead > self._limits)] *= -1
        self._ball += self._velocity
        self._steps += 1
        reward = max(1 - abs(int(self._ball[0]) - self._paddle) / self.REACH, 0)
        return self._draw(), reward, False, self._steps == self.STEPS, {}

    def true_state(self) -> dict[str, Any]:
        x, y = self._ball
        return {"position": {"ball_x": x, "ball_y": y, "paddle_x": self._paddle}}

    def _draw(self) -> np.ndarray:
        y, x = np.mgrid[: self.PIXELS, : self.PIXELS] + 0.5
        image = np.full((self.PIXELS, self.PIXELS), self.BACKGROUND, np.uint8)
        image[np.hypot(x - self._ball[0], y - self._ball[1]) <= self.BALL / 2] = 255
        width, height = self.PADDLE
        image[-height:, self._paddle - width // 2 : self._paddle + width // 2] = 170
        return image


class CatchByFeel(Catch):
    """`Catch`, where the `image` shows only the ball, and the paddle's place is in a vector.

    The paddle starts anew somewhere for each ball, and no wall stops it. The best score is 10, and
    a policy that ignores either entry scores at most 10/3 on average.
    """

    CELLS = 3
    CELL_PIXELS = 28
    MILLIMETRES = 250  # of a cell

    def __init__(self) -> None:
        super().__init__()
        paddle = gym.spaces.Box(-np.inf, np.inf, (1,))
        self.observation_space: Any = gym.spaces.Dict(image=self.observation_space, paddle=paddle)

    def _moved(self, action: int) -> int:
        return self._paddle + (0, -1, 1)[action]

    def _drop_ball(self) -> None:
        super()._drop_ball()
        self._paddle = int(self.np_random.integers(self.CELLS))

    def _draw(self) -> Any:
        image = self._ball_over(np.zeros((self.CELLS, self.CELLS), np.uint8))
        return {"image": image, "paddle": np.array([self._paddle * self.MILLIMETRES], np.float32)}


class ReachByFeel(Reach):
    """`Reach`, where the `image` shows only the target, and the `hand`'s place is in a vector.

    The target lies anywhere, and no wall stops the hand. Heading straight there scores about 18.
    """

    def __init__(self) -> None:
        super().__init__()
        hand = gym.spaces.Box(-np.inf, np.inf, (2,))
        self.observation_space: Any = gym.spaces.Dict(image=self.observation_space, hand=hand)

    def _place(self) -> None:
        self._position, self._target = self.np_random.random((2, 2))

    def _moved(self, action: np.ndarray) -> np.ndarray:
        return self._position + action

    def _draw(self) -> Any:
        return {"image": self._squares(self._target), "hand": self._position.astype(np.float32)}


for _toy in (Catch, Recall, Reach, Track, CatchByFeel, ReachByFeel):
    gym.register(f"{_toy.__name__}-v0", entry_point=f"{__name__}:{_toy.__name__}")
