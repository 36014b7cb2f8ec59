"""Showing a frame of any number of channels to a person."""

import colorsys

import numpy as np


def as_rgb(frame: np.ndarray) -> np.ndarray:
    """A [C, H, W] frame, of bytes or of floats in [0, 1], as an [H, W, 3] picture of the same type.

    Grey and RGB look as they are. Otherwise each plane has a hue, and a pixel is as bright as its
    brightest plane. What all planes share is grey, so a stack of frames shows motion in colour.
    """
    if len(frame) == 4 and frame[3].min() > (254 if frame.dtype == np.uint8 else 254 / 255):
        frame = frame[:3]  # an opaque alpha
    planes, count = frame.transpose(1, 2, 0), len(frame)
    if count in (1, 3):
        return planes.repeat(3 // count, axis=2)
    # Red, green and blue come first, and each further three lie between those.
    laps = -(-count // 3)
    hues = [(plane % 3 + plane // 3 / laps) / 3 for plane in range(count)]
    colours = np.array([colorsys.hsv_to_rgb(hue, 1, 1) for hue in hues])
    if count == 2:
        colours[1, 2] = 1  # red and cyan, which add up to grey
    mixed = planes @ (colours / colours.sum(axis=0))
    mixed *= planes.max(axis=2, keepdims=True) / mixed.max(axis=2, keepdims=True).clip(1e-12)
    return (np.rint(mixed) if frame.dtype == np.uint8 else mixed.clip(0, 1)).astype(frame.dtype)
