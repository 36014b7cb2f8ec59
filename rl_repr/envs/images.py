"""Resizing images into the frames that a policy sees, and colouring frames for display."""

import colorsys
from functools import cache

import numpy as np
import torch
from PIL import Image

from rl_repr.envs.config import EnvConfig
from rl_repr.errors import BadData

LUMINANCE = (0.2989, 0.587, 0.114)  # as in ALE's grey palette
_OFFSET = 1e-3  # This is in pixels, and too small to move any other centre across an edge.


def to_frame(pixels: np.ndarray, size: int, *, grey: bool, plain_box: bool = False) -> np.ndarray:
    """Resize [H, W, C] bytes by area into a new [C, size, size] frame, in grey if asked.

    Pillow's box filter can skip a row or column whose centre lies exactly between two boxes, as the
    middle one does from 89 pixels to 84. Unless `plain_box` is set, a tiny offset prevents that.
    """
    height, width, channels = pixels.shape
    images = map(Image.fromarray, [pixels] if channels == 3 else pixels.transpose(2, 0, 1))
    left, top = (_OFFSET if side > size and not plain_box else 0 for side in (width, height))
    resized = (
        (image.convert("L") if grey else image).resize(
            (size, size), Image.Resampling.BOX, (left, top, width, height)
        )
        for image in images
    )
    return np.concatenate([np.atleast_3d(np.array(one)).transpose(2, 0, 1) for one in resized])


def resized_by_area(planes: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize [C, H, W] to [C, height, width] bytes. Unlike Pillow, weigh partly covered pixels."""
    down, across = map(_shares, planes.shape[1:], (height, width))
    # In torch, which keeps to a worker's threads. numpy's would fight over every core.
    return (down @ torch.from_numpy(planes.astype(float)) @ across.T).round().byte().numpy()


@cache
def _shares(pixels: int, size: int) -> torch.Tensor:
    """[size, pixels] how much each pixel counts towards each of the new ones."""
    edges = np.linspace(0, pixels, size + 1)[:, None]
    return torch.tensor(np.diff((edges - np.arange(pixels)).clip(0, 1), axis=0) * size / pixels)


def checked_image(observation: object, config: EnvConfig) -> np.ndarray:
    """Check a user's image of an Atari or DMControl task, and return [H, W, 1 or 3] bytes."""
    given = np.asarray(observation)
    pixels, channels = np.atleast_3d(given), (1, 3) if config.grayscale else (3,)
    if given.dtype != np.uint8 or given.ndim not in (2, 3) or pixels.shape[2] not in channels:
        raise BadData(
            f"An observation of {config.id} is one uint8 image of shape (H, W, 3)"
            f"{' or (H, W)' * config.grayscale}, not {given.dtype} of shape {given.shape}."
        )
    return pixels


def as_rgb(frame: np.ndarray) -> np.ndarray:
    """Convert a [C, H, W] frame, of bytes or of floats in [0, 1], to an [H, W, 3] picture.

    Grey and RGB look as they are. Otherwise each plane has a hue, and a pixel is as bright as its
    brightest plane. What all planes share is grey, so a stack of frames shows motion in colour.
    """
    if len(frame) == 4 and frame[3].min() > (254 if frame.dtype == np.uint8 else 254 / 255):
        frame = frame[:3]  # Drop an opaque alpha channel.
    planes, count = frame.transpose(1, 2, 0), len(frame)
    if count in (1, 3):
        return planes.repeat(3 // count, axis=2)
    # Red, green and blue come first, and each further three lie between those.
    laps = -(-count // 3)
    hues = [(plane % 3 + plane // 3 / laps) / 3 for plane in range(count)]
    colours = np.array([colorsys.hsv_to_rgb(hue, 1, 1) for hue in hues])
    if count == 2:
        colours[1, 2] = 1  # Use red and cyan, which add up to grey.
    mixed = planes @ (colours / colours.sum(axis=0))
    mixed *= planes.max(axis=2, keepdims=True) / mixed.max(axis=2, keepdims=True).clip(1e-12)
    return (np.rint(mixed) if frame.dtype == np.uint8 else mixed.clip(0, 1)).astype(frame.dtype)
