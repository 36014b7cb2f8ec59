"""From a user's state observations to the vectors that replay stores."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from rl_repr.envs.config import EnvConfig
from rl_repr.errors import BadData, ConfigError

_MOST_NUMBERS = 10_000


class StateConverter:
    """Flattens the values of some spaces as Gymnasium does, with a `Discrete` as one-hot.

    Attributes:
        flags: The positions of the numbers that are always 0 or 1.
    """

    def __init__(self, spaces: Sequence[gym.Space], config: EnvConfig) -> None:
        self._env_id, self._spaces = config.id, spaces
        self._sizes = [gym.spaces.flatdim(space) for space in spaces]
        if sum(self._sizes) > _MOST_NUMBERS:
            raise ConfigError(
                f"{config.id} observes {', '.join(map(str, spaces))}, which is not a state of at "
                f"most {_MOST_NUMBERS:,} numbers. Pick fewer with env.keys, or for images use a "
                "pixel recipe such as drq."
            )
        self.frame_shape = (sum(self._sizes),)
        flags = np.repeat([_holds_flags(space) for space in spaces], self._sizes)
        self.flags = tuple(np.flatnonzero(flags).tolist())

    def __call__(self, values: Sequence[Any]) -> np.ndarray:
        """Return a new [D] float32 vector, given a value of each space."""
        return np.concatenate(list(map(self._flat, values, self._spaces, self._sizes)))

    def _flat(self, value: Any, space: gym.Space, size: int) -> np.ndarray:
        with suppress(TypeError, ValueError, LookupError):
            if isinstance(space, gym.spaces.Box):
                flat = np.asarray(value, np.float32).ravel()
            elif _is_in_range(value, space):
                flat = np.asarray(gym.spaces.flatten(space, value), np.float32)
            else:
                flat = np.zeros(0, np.float32)
            if flat.size == size and np.isfinite(flat).all():
                return flat
        wanted = f"{size} finite numbers" if isinstance(space, gym.spaces.Box) else f"in {space}"
        raise BadData(f"{self._env_id} returned {value}, not {wanted}.")


def _holds_flags(space: gym.Space) -> bool:
    if isinstance(space, gym.spaces.Box):
        return space.low.dtype.kind != "f" and space.low.min() >= 0 and space.high.max() <= 1
    return isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete)


def _is_in_range(value: Any, space: gym.Space) -> bool:
    """Gymnasium would silently mark another place for an index that is out of range."""
    if not isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        return True
    index = np.reshape(value, space.shape or ()) - space.start
    counts: Any = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
    return bool(((index >= 0) & (index < counts)).all())
