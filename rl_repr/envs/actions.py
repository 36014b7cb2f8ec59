"""From a policy's continuous actions, each in [−1, 1], to an environment's own."""

import numpy as np

from rl_repr.envs.base import Action


class ActionRange:
    """Maps −1 and 1 exactly onto each element's bounds, which may have any shape."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self._low, self._high = low, high
        self.size = low.size

    def scale(self, action: Action) -> np.ndarray:
        share = (np.asarray(action, np.float64).reshape(self._low.shape) + 1) / 2
        scaled = (1 - share) * self._low + share * self._high
        return np.asarray(scaled.clip(self._low, self._high), self._low.dtype)
