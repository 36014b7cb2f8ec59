"""Bounds that are only a way of writing infinity."""

import numpy as np

_INTEGER_LIMITS = (2**31 - 1, 2**31, 2**32 - 1, 2**32)  # of 32 bits, exactly and as float32
_BEYOND_USE = 1e18  # the limits of 64-bit integers, float32 and float64 all lie above


def stand_for_infinity(low: float | np.ndarray, high: float | np.ndarray, dtype: np.dtype) -> bool:
    """Whether any bound is infinite, or the largest value of a float or a wide integer type."""
    sizes = np.abs(np.array([low, high], float))
    largest = min(float(np.finfo(dtype).max), _BEYOND_USE) if dtype.kind == "f" else _BEYOND_USE
    return bool(((sizes >= largest) | np.isin(sizes, _INTEGER_LIMITS)).any())
