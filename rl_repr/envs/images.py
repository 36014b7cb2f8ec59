"""From a user's image observations to the square byte frames that replay stores."""

import gymnasium as gym
import numpy as np
from PIL import Image

from rl_repr.envs.config import EnvConfig
from rl_repr.errors import BadData, ConfigError

_CHANNEL_COUNTS = (1, 3, 4)  # grey, RGB, RGBA


class FrameConverter:
    """Accepts [H, W], [H, W, C] or [C, H, W] images, as bytes or with finite bounds."""

    def __init__(self, space: gym.Space, config: EnvConfig) -> None:
        if not isinstance(space, gym.spaces.Box) or (axis := _channel_axis(space.shape)) is None:
            raise ConfigError(
                f"{config.id} observes {space}, which is not an image. It needs a Box of shape "
                "(H, W), (H, W, C) or (C, H, W) with 1, 3 or 4 channels; for a rendered view, "
                "wrap it in gymnasium.wrappers.AddRenderObservation. With continuous actions, "
                "the sac-state recipe learns from it as it is."
            )
        self._low, self._high = float(space.low.min()), float(space.high.max())
        if not 0 < self._high - self._low < np.inf:
            raise ConfigError(
                f"{config.id} observes {space}, whose brightness range is unknown. "
                "Give the Box finite bounds, such as 0 and 1, or use uint8."
            )
        self._env_id = config.id
        self._space_shape = space.shape
        self._axis = axis
        self._grey = config.grayscale or len(space.shape) == 2 or space.shape[axis] == 1
        self.frame_shape = (1 if self._grey else 3, config.stored_size, config.stored_size)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        """A new [C, H, W] uint8 frame."""
        return to_frame(self.pixels(observation), self.frame_shape[1], grey=self._grey)

    def pixels(self, observation: np.ndarray) -> np.ndarray:
        """[H, W, C] bytes, at the observation's own size."""
        return np.moveaxis(np.atleast_3d(self._to_bytes(np.asarray(observation))), self._axis, 2)

    def _to_bytes(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.shape != self._space_shape:
            raise BadData(
                f"{self._env_id} returned an observation of shape {pixels.shape}, "
                f"but its observation_space says {self._space_shape}."
            )
        if pixels.dtype == np.uint8 and (self._low, self._high) == (0, 255):
            return pixels
        scaled = np.rint((pixels - self._low) * (255 / (self._high - self._low)))
        if not (scaled.min() >= 0 and scaled.max() <= 255):  # NaN fails this too
            raise BadData(
                f"{self._env_id} returned pixels from {pixels.min()} to {pixels.max()}, "
                f"but its observation_space says {self._low} to {self._high}."
            )
        return scaled.astype(np.uint8)


def to_frame(pixels: np.ndarray, size: int, *, grey: bool) -> np.ndarray:
    """[H, W, C] bytes as a new [1 or 3, size, size] frame, resized by area."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3])
    image = image.convert("L" if grey else "RGB").resize((size, size), Image.Resampling.BOX)
    return np.atleast_3d(np.array(image)).transpose(2, 0, 1)


def checked_image(observation: object, config: EnvConfig) -> np.ndarray:
    """A caller's picture of an Atari game or a DMControl task, as [H, W, 1 or 3] bytes."""
    given = np.asarray(observation)
    pixels, channels = np.atleast_3d(given), (1, 3) if config.grayscale else (3,)
    if given.dtype != np.uint8 or given.ndim not in (2, 3) or pixels.shape[2] not in channels:
        raise BadData(
            f"An observation of {config.id} is one uint8 image of shape (H, W, 3)"
            f"{' or (H, W)' * config.grayscale}, not {given.dtype} of shape {given.shape}."
        )
    return pixels


def resized_by_area(planes: np.ndarray, size: int) -> np.ndarray:
    """[C, H, W] as [C, size, size] bytes. Unlike Pillow's box, it weighs pixels partly covered."""

    def shares(pixels: int) -> np.ndarray:
        edges = np.linspace(0, pixels, size + 1)[:, None]
        return np.diff((edges - np.arange(pixels)).clip(0, 1), axis=0) * size / pixels

    return np.rint(shares(planes.shape[1]) @ planes @ shares(planes.shape[2]).T).astype(np.uint8)


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    if len(shape) == 2:
        return 2
    if len(shape) == 3:
        return next((axis for axis in (2, 0) if shape[axis] in _CHANNEL_COUNTS), None)
    return None
