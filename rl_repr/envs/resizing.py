"""Images of any size as square frames."""

import numpy as np
from PIL import Image

_NUDGE = 1e-3  # pixels; too little to move any other centre across an edge


def to_frame(pixels: np.ndarray, size: int, *, grey: bool, plain_box: bool = False) -> np.ndarray:
    """[H, W, C] bytes as a new [C, size, size] frame, resized by area. `grey` makes RGB one plane.

    Pillow's box filter can skip a row or column whose centre lies exactly between two boxes, as the
    middle one does from 89 pixels to 84. Unless `plain_box`, the boxes start a hair later.
    """
    height, width, channels = pixels.shape
    images = map(Image.fromarray, [pixels] if channels == 3 else pixels.transpose(2, 0, 1))
    left, top = (_NUDGE if side > size and not plain_box else 0 for side in (width, height))
    resized = (
        (image.convert("L") if grey else image).resize(
            (size, size), Image.Resampling.BOX, (left, top, width, height)
        )
        for image in images
    )
    return np.concatenate([np.atleast_3d(np.array(one)).transpose(2, 0, 1) for one in resized])


def resized_by_area(planes: np.ndarray, size: int) -> np.ndarray:
    """[C, H, W] as [C, size, size] bytes. Unlike Pillow's box, it weighs pixels partly covered."""

    def shares(pixels: int) -> np.ndarray:
        edges = np.linspace(0, pixels, size + 1)[:, None]
        return np.diff((edges - np.arange(pixels)).clip(0, 1), axis=0) * size / pixels

    return np.rint(shares(planes.shape[1]) @ planes @ shares(planes.shape[2]).T).astype(np.uint8)
