"""Checks that images are still visible once they are scaled from their declared range to bytes."""

import numpy as np

from rl_repr.envs.custom.frames import FrameConverter
from rl_repr.errors import ConfigError

# Pixels in 0..1 declared as 0..255 span one grey level, and bytes declared as int16 just under 2.
_FEWEST_LEVELS = 2
_INTEGER_LIMITS = (2**31 - 1, 2**31, 2**32 - 1, 2**32)  # 32 bits, exact and as float32
_BEYOND_USE = 1e18  # the limits of 64-bit integers, float32 and float64 all lie above
_NO_IMAGE = "If it is no image, set env.observation=state."


def is_unbounded(low: float | np.ndarray, high: float | np.ndarray, dtype: np.dtype) -> bool:
    """Return whether any bound is infinite, or stands for infinity as a type's largest value."""
    sizes = np.abs(np.array([low, high], float))
    largest = min(float(np.finfo(dtype).max), _BEYOND_USE) if dtype.kind == "f" else _BEYOND_USE
    return bool(((sizes >= largest) | np.isin(sizes, _INTEGER_LIMITS)).any())


class BrightnessCheck:
    """Tracks each channel's range over the observations so far.

    A dark image is not an error in itself. Integer pixels that keep a grey level each always pass,
    and so does any image that grows brighter at some point.
    """

    def __init__(self, convert: FrameConverter) -> None:
        self._convert, channels = convert, convert.layout.channels
        self.unbounded = is_unbounded(convert.low, convert.high, convert.dtype)
        # Row 0 is for steps and row 1 for resets, which may scale their frames differently.
        self._least, self._most = np.full((2, channels), np.inf), np.full((2, channels), -np.inf)
        self._integers = True
        self._fractions = np.zeros(channels, bool)

    def add(self, observation: np.ndarray, *, from_reset: bool) -> None:
        if not self.unbounded:
            self._convert(observation)  # This raises for pixels outside the declared range.
        pixels, row = self._convert.arranged(observation), int(from_reset)
        planes = np.moveaxis(pixels, 3, 0).reshape(pixels.shape[3], -1)
        self._least[row] = np.minimum(self._least[row], planes.min(axis=1))
        self._most[row] = np.maximum(self._most[row], planes.max(axis=1))
        self._integers &= pixels.dtype.kind in "iu"
        if pixels.dtype.kind == "f":
            self._fractions |= (planes != np.rint(planes)).any(axis=1)

    @property
    def settled(self) -> bool:
        """Whether more observations could no longer change what `check` says."""
        least, most = self._range()
        return bool((most > least).any()) and (self.unbounded or self._fault() is None)

    def check(self) -> None:
        if np.isfinite(self._least).any() and (fault := self._fault()):
            raise ConfigError(fault)

    def _range(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's range over the steps. Resets count too if the steps were blank."""
        stepped = self._most[0] > self._least[0]
        least = np.where(stepped, self._least[0], self._least.min(axis=0))
        return least, np.where(stepped, self._most[0], self._most.max(axis=0))

    def _fault(self) -> str | None:
        convert, (least, most) = self._convert, self._range()
        whole = convert.mismatch(least.min(), most.max())
        fix = "Give the Box the bounds that the pixels have, or scale the pixels to its bounds."
        if self.unbounded:
            return f"{whole}, which is no finite brightness range. {fix} {_NO_IMAGE}"

        varies, fine = most > least, np.asarray(convert.scale) >= 1
        visible = varies & ((most - least) * convert.scale >= _FEWEST_LEVELS)
        faint = varies & ~visible & ~(fine & self._integers)
        if faint.any() and not visible.any():
            return f"{whole}, so the agent would see blank frames. {fix}"
        # RGB channels are judged together. Any other channel must be visible by itself.
        colours = len(faint) == 3 and not np.ndim(convert.low)
        if (lost := faint & (self._fractions | ~fine)).any() and not colours:
            channel = int(lost.argmax())
            found = convert.mismatch(least[channel], most[channel], channel)
            return f"{found}, so the agent would not see it. Give each channel its own bounds."
        whole_numbers = convert.dtype.kind in "iu" and np.max(convert.high) > 1
        if whole_numbers and not (self._integers or varies.any() or most.max() > 1):
            return f"{whole}. They are not integers, and blank, so their scale is unknown. {fix}"
        return None
