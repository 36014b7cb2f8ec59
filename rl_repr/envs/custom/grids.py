"""Converts a small symbolic grid to planes of bits, without resizing it."""

import gymnasium as gym
import numpy as np

from rl_repr.envs.config import EnvConfig
from rl_repr.envs.custom.frames import find_layout
from rl_repr.envs.images import as_rgb
from rl_repr.errors import BadData, ConfigError

MOST_CODES = 2**16
_PIXELS_A_CELL = 16


class GridConverter:
    """Each bit of each channel gets a plane, since codes name things and have no order.

    Args:
        stacked: An observation's first axis is known to count frames.
    """

    def __init__(self, space: gym.spaces.Box, config: EnvConfig, *, stacked: bool) -> None:
        self._low, self._high = float(space.low.min()), float(space.high.max())
        if space.low.dtype.kind == "f" or self._high - self._low >= MOST_CODES:
            raise ConfigError(
                f"{config.id} observes {space}, but a grid holds at most {MOST_CODES:,} different "
                "whole numbers. Remove env.observation."
            )
        self._env_id, self._shape = config.id, space.shape
        self._layout = layout = find_layout(space.shape, config, stacked=stacked)
        self._bits = np.arange(max(int(self._high - self._low).bit_length(), 1))[:, None, None]
        planes = layout.frames * layout.channels * len(self._bits)
        self.frame_shape = (planes, layout.height, layout.width)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        """Return a new [C, H, W] frame, whose bytes are 0 or 255."""
        bits = self._codes(observation)[:, :, None] >> self._bits & 1
        return bits.astype(np.uint8).reshape(self.frame_shape) * 255

    def picture(self, observation: np.ndarray) -> np.ndarray:
        """Return the newest grid as [H, W, 3] bytes, with a square for each cell."""
        codes = self._codes(observation)[-1]
        cells = as_rgb((codes * 255 // max(codes.max(), 1)).astype(np.uint8))
        return cells.repeat(_PIXELS_A_CELL, axis=0).repeat(_PIXELS_A_CELL, axis=1)

    def _codes(self, observation: np.ndarray) -> np.ndarray:
        """Return [frames, channels, H, W] whole numbers from 0 up."""
        given = np.asarray(observation)
        fits = given.shape == self._shape and self._low <= given.min() <= given.max() <= self._high
        if not fits or (given.dtype.kind == "f" and (given % 1).any()):
            raise BadData(
                f"{self._env_id} returned a grid of shape {given.shape} with {given.dtype} values "
                f"from {given.min()} to {given.max()}, but its observation_space says whole "
                f"numbers from {self._low:g} to {self._high:g} in the shape {self._shape}."
            )
        return self._layout.arranged(given.astype(np.int64) - int(self._low)).transpose(0, 3, 1, 2)
