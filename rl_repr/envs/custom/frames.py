"""Converts a custom environment's image observations to the square frames that replay stores."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np

from rl_repr.envs.config import EnvConfig
from rl_repr.envs.images import as_rgb, to_frame
from rl_repr.errors import BadData, ConfigError


class Layout(NamedTuple):
    """An observation holds `frames` images, and the first `channels` channels of each are used."""

    frames: int
    height: int
    width: int
    channels: int
    channels_first: bool

    def arranged(self, observation: np.ndarray) -> np.ndarray:
        """Rearrange an array of the observation's shape to [frames, H, W, channels]."""
        if self.channels_first:
            images = observation.reshape(self.frames, -1, self.height, self.width)
            return images.transpose(0, 2, 3, 1)[..., : self.channels]
        return observation.reshape(self.frames, self.height, self.width, -1)[..., : self.channels]


def find_layout(shape: tuple[int, ...], config: EnvConfig, *, stacked: bool) -> Layout:
    """Find the layout of [H, W], [H, W, C] or [C, H, W] images, or of a stack of them.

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
    if config.channels == "auto" and not a == b == c:  # With equal sides, channels are last.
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


class FrameConverter:
    """Converts observations to frames. The channels of stacked images are concatenated.

    Args:
        stacked: An observation's first axis is known to count frames.

    Attributes:
        low, high: The values that become 0 and 255: two numbers, or two for each channel.
    """

    low: float | np.ndarray
    high: float | np.ndarray

    def __init__(self, space: gym.spaces.Box, config: EnvConfig, *, stacked: bool = False) -> None:
        self._config, self._shape, self.dtype = config, space.shape, space.low.dtype
        self.layout = layout = find_layout(space.shape, config, stacked=stacked)
        if config.grayscale and layout.channels not in (1, 3):
            raise ConfigError(
                f"{config.id} observes {layout.channels} channels, which are not RGB, so "
                "env.grayscale would merge or drop some. Remove it to keep them all"
                + ", or set env.channels=picture if they are RGBA" * (layout.channels == 4)
                + "."
            )
        channels = layout.frames * (1 if config.grayscale else layout.channels)
        self.frame_shape = (channels, config.stored_size, config.stored_size)

        self.low, self.high = float(space.low.min()), float(space.high.max())
        lows = layout.arranged(space.low).min(axis=(0, 1, 2)).astype(float)
        highs = layout.arranged(space.high).max(axis=(0, 1, 2)).astype(float)
        if config.channels != "picture" and ((lows != self.low) | (highs != self.high)).any():
            self.low, self.high = lows, np.where(highs > lows, highs, lows + 1)
        with np.errstate(over="ignore", invalid="ignore"):
            self._known_range = bool(np.all((self.low < self.high) & (self.scale > 0)))
        self._takes_bytes = bool(np.all((self.low == 0) & (self.high == 255)))

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        """Return a new [C, H, W] uint8 frame."""
        config = self._config
        options = {"grey": config.grayscale, "plain_box": config.channels == "picture"}
        images = self._to_bytes(self.arranged(observation))
        return np.concatenate([to_frame(image, config.stored_size, **options) for image in images])

    @property
    def scale(self) -> float | np.ndarray:
        """The number of grey levels per unit of the observation."""
        span = self.high - self.low
        return 255 / span if np.all(span) else 0

    def arranged(self, observation: np.ndarray) -> np.ndarray:
        """Check the observation's shape and rearrange it to [N, H, W, C], without scaling."""
        given = np.asarray(observation)
        if given.shape != self._shape:
            raise BadData(
                f"{self._config.id} returned an observation of shape {given.shape}, "
                f"but its observation_space says {self._shape}."
            )
        return self.layout.arranged(given)

    def picture(self, observation: np.ndarray) -> np.ndarray:
        """Return the newest image as [H, W, 3] bytes, without resizing."""
        return as_rgb(self._to_bytes(self.arranged(observation))[-1].transpose(2, 0, 1))

    def mismatch(self, least: float, most: float, channel: int | None = None) -> str:
        """Describe the observed and the declared range, for all channels or for one."""
        low, high = np.min(self.low), np.max(self.high)
        if channel is not None:
            low, high = (np.resize(end, channel + 1)[channel] for end in (self.low, self.high))
        where = "" if channel is None else f" in channel {channel}"
        return (
            f"{self._config.id} returned pixels from {_span(least, most, 6)}{where}, "
            f"but its observation_space says {_span(low, high, 10)} ({self.dtype})"
        )

    def _to_bytes(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype == np.uint8 and self._takes_bytes:
            return pixels
        if not self._known_range:
            raise ConfigError(
                f"{self.mismatch(pixels.min(), pixels.max())}, so its brightness range is unknown. "
                "Give the Box finite bounds, such as 0 and 1, or use uint8."
            )
        scaled = np.rint((pixels - self.low) * self.scale)
        if not (scaled.min() >= 0 and scaled.max() <= 255):  # NaN fails this too
            inside = ((scaled >= 0) & (scaled <= 255)).all(axis=(0, 1, 2))
            channel = int(inside.argmin()) if np.ndim(self.low) else None
            wrong = pixels if channel is None else pixels[..., channel]
            raise BadData(f"{self.mismatch(wrong.min(), wrong.max(), channel)}.")
        return scaled.astype(np.uint8)


def _span(low: float, high: float, digits: int) -> str:
    return " to ".join(str(float(f"{float(end):.{digits}g}")) for end in (low, high))
