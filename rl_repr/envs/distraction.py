"""Generated moving backgrounds, which change the pixels of a task and nothing else about it."""

from typing import Any

import gymnasium as gym
import numpy as np

from rl_repr.compute.seeding import stream

_DISCS = 8
_BRIGHTEST = 150  # in each channel; the toys' objects are brighter in at least one


class Backgrounds:
    """Each game gets a new one: discs that bounce over a drifting wave of colour.

    They follow from the environment's seed, so evaluation, which has seeds of its own, never
    meets one of training's. They draw none of the task's random numbers.
    """

    def __init__(self) -> None:
        self._rng = stream(0, "backgrounds")
        self.begin_game()

    def begin_game(self, seed: int | None = None) -> None:
        if seed is not None:
            self._rng = stream(seed, "backgrounds")
        # Lengths are shares of the picture's side, and speeds are those of one agent step.
        uniform, self._steps = self._rng.uniform, 0
        self._starts = uniform(0, 2, (_DISCS, 2))
        self._velocities = uniform(-0.07, 0.07, (_DISCS, 2))
        self._radii = uniform(0.06, 0.18, _DISCS)
        self._colours = uniform(0, 1, (_DISCS, 3))
        self._waves = uniform(-12, 12, (2, 3))
        self._phases, self._drifts = uniform(0, 2 * np.pi, 3), uniform(-0.5, 0.5, 3)

    def advance(self) -> None:
        self._steps += 1

    def draw(self, height: int, width: int) -> np.ndarray:
        """Return the current picture as [height, width, 3] bytes."""
        y, x = (np.arange(height)[:, None] + 0.5) / height, (np.arange(width) + 0.5) / width
        phases = y[..., None] * self._waves[0] + x[:, None] * self._waves[1] + self._phases
        picture = (1 + np.sin((phases + self._steps * self._drifts).astype(np.float32))) / 2
        centres = np.abs((self._starts + self._steps * self._velocities) % 2 - 1)
        for (down, across), radius, colour in zip(centres, self._radii, self._colours, strict=True):
            picture[(y - down) ** 2 + (x - across) ** 2 <= radius**2] = colour
        return (picture * _BRIGHTEST).astype(np.uint8)


class Distracted(gym.Wrapper):
    """A toy task whose plain `BACKGROUND` is replaced."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._plain, self._backgrounds = env.unwrapped.BACKGROUND, Backgrounds()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._backgrounds.begin_game(seed)
        return self._painted(observation), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        self._backgrounds.advance()
        return self._painted(observation), *rest

    def _painted(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return observation | {"image": self._painted(observation["image"])}
        pixels = np.atleast_3d(observation)
        behind = self._backgrounds.draw(*pixels.shape[:2])[..., : pixels.shape[2]]
        plain = (pixels == self._plain).all(axis=2, keepdims=True)
        return np.where(plain, behind, pixels).reshape(observation.shape)
