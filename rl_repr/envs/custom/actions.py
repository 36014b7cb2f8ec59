"""Converts between a policy's actions and a custom environment's, and reads its action masks."""

from typing import Any

import gymnasium as gym
import numpy as np

from rl_repr.envs.base import Action, ActionKind, ActionRange
from rl_repr.envs.custom.brightness import is_unbounded
from rl_repr.errors import BadData, ConfigError


class ActionConverter:
    """A `MultiBinary` counts as a `MultiDiscrete` with two choices for each bit.

    Attributes:
        kind, size, choices: As `action_kind`, `actions` and `choices` of `EnvSpec`.
        noop: The first choice, or the continuous action nearest to zero, as the environment's own.
    """

    kind: ActionKind
    noop: Any

    def __init__(self, space: gym.Space, env_id: str) -> None:
        self._env_id, self.choices = env_id, tuple[int, ...]()
        if isinstance(space, gym.spaces.MultiBinary):
            space = gym.spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8)
        if isinstance(space, gym.spaces.Discrete):
            self.kind, self.size, self.noop = "discrete", int(space.n), int(space.start)
            self._counts = np.array([self.size])
        elif isinstance(space, gym.spaces.MultiDiscrete):
            self._counts = space.nvec.ravel().astype(int)
            self.kind, self.choices = "multi-discrete", tuple(self._counts.tolist())
            self.size, self.noop = sum(self.choices), space.start
        elif isinstance(space, gym.spaces.Box) and space.low.dtype.kind == "f":
            if is_unbounded(space.low, space.high, space.low.dtype):
                raise ConfigError(
                    f"{env_id} acts from {space.low.min():.10g} to {space.high.max():.10g}, and a "
                    "policy's actions cannot span an infinite range, or a type's largest value in "
                    "its place. Give the Box finite bounds, as narrow as the task allows."
                )
            self._range = ActionRange(space.low, space.high)
            self.kind, self.size = "continuous", self._range.size
            self.noop = np.zeros_like(space.low).clip(space.low, space.high)
        else:
            raise ConfigError(
                f"{env_id} acts in {space}, but a recipe needs Discrete, MultiDiscrete or "
                "MultiBinary actions, or a Box of floats."
            )

    def __call__(self, action: Action) -> Any:
        """Return the environment's own action."""
        if self.kind == "continuous":
            return self._range.scale(action)
        if self.kind == "discrete":
            return self.noop + int(action)
        return (self.noop + np.reshape(action, self.noop.shape)).astype(self.noop.dtype)

    def from_own(self, actions: np.ndarray) -> np.ndarray:
        """Convert [N, ...] of the environment's own actions to a policy's."""
        if self.kind == "continuous":
            return self._range.unscale(actions)
        indices = (actions - self.noop).astype(np.int64)
        return indices.reshape(len(actions), -1) if self.choices else indices.ravel()

    def mask(self, given: Any, *, over: bool = False) -> np.ndarray:
        """Return [size] bools, which are True where a choice is allowed.

        Args:
            given: One flag for each choice, or a sequence of those for each part of the action.
            over: The game has ended, so it is no fault if nothing is allowed.
        """
        try:
            parts = given if isinstance(given, tuple | list) else [given]
            flags = np.concatenate([np.ravel(part) for part in parts])
        except ValueError:
            flags = np.array([])
        mask = flags == 1
        if flags.size != self.size or not (mask | (flags == 0)).all():
            raise BadData(
                f"{self._env_id} gave the action mask {' '.join(str(given).split())}. It must be "
                f"{self.size} flags, one for each choice: 1 or True where that is allowed, else 0."
            )
        if np.logical_or.reduceat(mask, self._firsts).all():
            return mask
        if over:
            return np.ones(self.size, bool)
        raise BadData(
            f"{self._env_id} gave the action mask {flags.tolist()}, which allows no action, though "
            "the episode goes on. Allow one, or return terminated."
        )

    def allows(self, mask: np.ndarray | None, own_action: Any) -> bool:
        return mask is None or bool(mask[self._firsts + np.ravel(own_action - self.noop)].all())

    @property
    def _firsts(self) -> np.ndarray:
        return self._counts.cumsum() - self._counts
