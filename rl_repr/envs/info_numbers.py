"""Finds the numbers in an `info`, however they are nested, to record them as the true state."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

# A longer array is more likely an image or a map than a few quantities worth a probe each.
_LONGEST = 32
_NOT_STATE = ("action_mask", "episode", "TimeLimit.truncated")


def numbers_in(info: Mapping[Any, Any]) -> dict[str, float]:
    """`{"position": {"ball": [3, 4]}}` gives `position/ball_0` and `position/ball_1`."""
    kept = ((str(key), value) for key, value in info.items() if key not in _NOT_STATE)
    return {name: number for key, value in kept for name, number in _named(key, value)}


def _named(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, np.ndarray) and value.size <= _LONGEST:
        value = value.tolist()
    if isinstance(value, Real | np.bool_):
        yield name, float(value)
    elif isinstance(value, Mapping) and len(value) <= _LONGEST:
        for key, inner in value.items():
            yield from _named(f"{name}/{key}", inner)
    elif isinstance(value, list | tuple) and len(value) <= _LONGEST:
        for index, inner in enumerate(value):
            yield from _named(f"{name}_{index}", inner)
