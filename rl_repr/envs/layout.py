"""Which axes of an observation are its frames, rows, columns and channels."""

from typing import NamedTuple

import numpy as np

from rl_repr.envs.config import EnvConfig
from rl_repr.errors import ConfigError


class Layout(NamedTuple):
    """An observation is `frames` images, of whose channels the first `channels` count."""

    frames: int
    height: int
    width: int
    channels: int
    channels_first: bool

    def arranged(self, observation: np.ndarray) -> np.ndarray:
        """An array of the observation's shape as [frames, H, W, channels]."""
        if self.channels_first:
            images = observation.reshape(self.frames, -1, self.height, self.width)
            return images.transpose(0, 2, 3, 1)[..., : self.channels]
        return observation.reshape(self.frames, self.height, self.width, -1)[..., : self.channels]


def find_layout(shape: tuple[int, ...], config: EnvConfig, *, stacked: bool) -> Layout:
    """Of [H, W], [H, W, C] or [C, H, W] images, or of a stack of them.

    Args:
        stacked: The first axis is known to count frames.
    """
    if len(shape) == 2:
        return Layout(1, shape[0], shape[1], 1, channels_first=False)
    if config.channels == "picture":
        return _picture(shape, config)
    if len(shape) == 3 and stacked and config.channels != "last":
        return Layout(shape[0], shape[1], shape[2], 1, channels_first=False)
    frames, a, b, c = shape if len(shape) == 4 else (1, *shape)
    first = config.channels == "first"
    if config.channels == "auto" and not a == b == c:  # a cube follows Gymnasium's convention
        first = _looks_like_channels(a, b, c)
        if first == _looks_like_channels(c, a, b):
            raise ConfigError(
                f"{config.id} observes the shape {shape}, which could be {a} channels of {b}×{c} "
                f"or {c} channels of {a}×{b}. Set env.channels=first or env.channels=last."
            )
    return Layout(frames, b, c, a, first) if first else Layout(frames, a, b, c, first)


def _looks_like_channels(count: int, height: int, width: int) -> bool:
    return count in (1, 3) or height == width or 2 * count <= min(height, width)


def _picture(shape: tuple[int, ...], config: EnvConfig) -> Layout:
    if len(shape) == 3:
        a, b, c = shape
        if c in (1, 3, 4):
            return Layout(1, a, b, min(c, 3), channels_first=False)
        if a in (1, 3, 4):
            return Layout(1, b, c, min(a, 3), channels_first=True)
    raise ConfigError(
        f"{config.id} observes the shape {shape}, which is no grey, RGB or RGBA picture. "
        "Remove env.channels=picture."
    )
