"""From a user's state observations to the vectors that replay stores."""

import gymnasium as gym
import numpy as np

from rl_repr.envs.config import EnvConfig
from rl_repr.errors import BadData, ConfigError

_MOST_NUMBERS = 4096


class StateConverter:
    """Flattens any space that Gymnasium can."""

    def __init__(self, space: gym.Space, config: EnvConfig) -> None:
        if not space.is_np_flattenable or gym.spaces.flatdim(space) > _MOST_NUMBERS:
            raise ConfigError(
                f"{config.id} observes {space}, which is not a state of at most "
                f"{_MOST_NUMBERS:,} numbers. For images, use a pixel recipe such as drq."
            )
        self._env_id = config.id
        self._space = space
        self.frame_shape = (gym.spaces.flatdim(space),)

    def __call__(self, observation: object) -> np.ndarray:
        """A new [D] float32 vector."""
        state = np.array(gym.spaces.flatten(self._space, observation), np.float32)
        if state.shape != self.frame_shape or not np.isfinite(state).all():
            raise BadData(
                f"{self._env_id} returned {observation}, not {self.frame_shape[0]} finite numbers."
            )
        return state
