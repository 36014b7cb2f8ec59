"""Prioritised sampling of steps (Schaul et al. 2016). It knows nothing of frames or shards."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rl_replay.sum_tree import SumTree
from rl_repr.experience import Draw

# With this minimum, a step with no TD error can still be drawn, and has a finite weight.
_LEAST_PRIORITY = 1e-6
# Priorities are restored in pieces, since setting a slot briefly copies its siblings.
_SLOTS_AT_ONCE = 65_536


class PriorityIndex:
    """One priority for each of every environment's last `capacity` steps.

    A step can be drawn once its whole clip is stored. It starts at the highest priority seen.

    Args:
        envs: The number of environments.
        capacity: The number of steps kept for each environment.
        clip_steps: The number of steps that a clip covers.
        exponent: The priority exponent α. With 0, sampling is uniform.
    """

    def __init__(
        self,
        *,
        envs: int,
        capacity: int,
        clip_steps: int,
        exponent: float,
        rng: np.random.Generator,
    ) -> None:
        self._capacity = capacity
        self._clip_steps = clip_steps
        self._exponent = exponent
        self._rng = rng
        self._tree = SumTree(envs * capacity)
        self._lengths = np.zeros(envs, np.int64)
        self._floors = np.zeros(envs, np.int64)  # no step below these is stored
        self._highest_mass = 1.0

    def advance(self, lengths: np.ndarray) -> None:
        """Add new steps, given the [envs] numbers of steps that each environment has now stored."""
        first = np.maximum(self._lengths - self._clip_steps + 1, lengths - self._capacity)
        first = np.maximum(first, self._floors)
        steps = first[:, None] + np.arange((lengths - first).max())
        envs, columns = np.nonzero(steps < lengths[:, None])
        steps = steps[envs, columns]
        whole = steps + self._clip_steps <= lengths[envs]
        self._tree[self._slots(envs, steps)] = whole * self._highest_mass
        self._lengths = lengths.copy()

    def draw(self, count: int, beta: float) -> Draw:
        """Draw one step from each of `count` equal slices of the total priority."""
        total = self._tree.total
        if total == 0:
            raise LookupError("Replay holds no whole clip yet.")
        slots = self._tree.find((np.arange(count) + self._rng.random(count)) * (total / count))
        envs, places = np.divmod(slots, self._capacity)
        newest = self._lengths[envs] - 1
        masses = self._tree[slots]
        return Draw(
            envs=envs,
            steps=newest - (newest - places) % self._capacity,
            weights=((masses.min() / masses) ** beta).astype(np.float32),
        )

    def update(self, draw: Draw, priorities: np.ndarray) -> None:
        """Set [B] priorities, except those that are not finite or whose step was overwritten."""
        kept = np.isfinite(priorities) & (draw.steps >= self._lengths[draw.envs] - self._capacity)
        if self._exponent == 0 or not kept.any():
            return
        masses = np.maximum(priorities[kept], _LEAST_PRIORITY, dtype=np.float64) ** self._exponent
        self._tree[self._slots(draw.envs[kept], draw.steps[kept])] = masses
        self._highest_mass = max(self._highest_mass, float(masses.max()))

    def state(self) -> dict[str, Any]:
        """Return the index's arrays, and its generator's state in a form that JSON can hold."""
        return {
            "masses": self._tree[np.arange(len(self._lengths) * self._capacity)],
            "lengths": self._lengths.copy(),
            "highest_mass": np.array([self._highest_mass]),
            "rng": self._rng.bit_generator.state,
        }

    def restore(self, state: Mapping[str, Any], emptied_at: np.ndarray | None = None) -> None:
        """Load a `state`. Its capacity may differ, if no environment has filled either capacity.

        Args:
            emptied_at: [envs] steps at which collection resumes, if the frames were not saved.
        """
        self._rng.bit_generator.state = state["rng"]
        self._highest_mass = float(state["highest_mass"][0])
        if emptied_at is None:
            self._lengths = state["lengths"].copy()
            for env, masses in enumerate(state["masses"].reshape(len(self._lengths), -1)):
                length = self._lengths[env]
                if len(masses) != self._capacity and length > min(len(masses), self._capacity):
                    raise ValueError(
                        f"The priorities of {length} steps cannot move from a capacity of "
                        f"{len(masses)} to one of {self._capacity}."
                    )
                filled = min(length, self._capacity)
                for start in range(0, filled, _SLOTS_AT_ONCE):
                    places = np.arange(start, min(start + _SLOTS_AT_ONCE, filled))
                    self._tree[env * self._capacity + places] = masses[places]
        else:
            self._lengths, self._floors = emptied_at.copy(), emptied_at.copy()

    def _slots(self, envs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return envs * self._capacity + steps % self._capacity
