"""Environments that can be brought back to any step, by repeating their actions from a seed."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rl_repr.compute.seeding import draw_seed, stream
from rl_repr.envs.base import Action, Blindable
from rl_repr.envs.group import EnvGroup, Step
from rl_repr.experience import split_frames

# A new game is seeded again once the last seed is this old, which bounds what must be repeated.
# Seeding every game would slow Atari, where ALE then loads its ROM for as long as 200 steps take.
STEPS_BETWEEN_SEEDS = 5000


@dataclass
class _Journal:
    """One environment's play since its last seed.

    Attributes:
        checks: A byte of its checksum after the seeded reset, and after each action.
    """

    seed: int
    checks: bytearray
    actions: bytearray = field(default_factory=bytearray)


class JournaledGroup(EnvGroup):
    """Call `begin` or `repeat` for each row before the first step."""

    _journals: dict[int, _Journal]
    _action_dtype: np.dtype = np.dtype(np.uint8)

    def bookmark(self, row: int) -> dict[str, np.ndarray]:
        """All that `repeat` needs. Later steps do not change it."""
        journal = self._journals[row]
        return {
            "seed_and_checksum": np.array([journal.seed, self._checksum(row, depth=None)]),
            "checks": np.frombuffer(bytes(journal.checks), np.uint8),
            "actions": np.frombuffer(bytes(journal.actions), self._action_dtype),
        }

    def begin(self, row: int, seed: int) -> None:
        """Start a new game."""
        super()._begin_game(row, seed)
        self._journals[row] = _Journal(seed, bytearray([self._check(row)]))

    def repeat(self, row: int, bookmark: Mapping[str, np.ndarray]) -> bool:
        """Play up to a bookmark. Stop, and return False, as soon as the game goes another way."""
        env, checks = self._envs[row], bookmark["checks"].tobytes()
        seed, checksum = bookmark["seed_and_checksum"].tolist()
        spec, actions = env.spec, bookmark["actions"]
        if spec.continuous or spec.choices:
            actions = actions.reshape(-1, len(spec.choices) or spec.actions)
        self.begin(row, seed)
        if self._check(row) != checks[0]:
            return False
        for done, action in enumerate(actions if spec.continuous else actions.astype(int), 1):
            blind = False
            if isinstance(env, Blindable):
                blind = env.blind = done <= len(actions) - self.stacks.shape[1]
            self.step(row, action)
            if not blind and self._check(row) != checks[done]:
                return False
        self._action_dtype = actions.dtype if len(actions) else self._action_dtype
        self._journals[row] = _Journal(seed, bytearray(checks), bytearray(actions.tobytes()))
        return self._checksum(row, depth=None) == checksum

    def step_together(self, rows: Sequence[int], actions: Iterable[Action]) -> list[Step]:
        taken, journals = np.asarray(actions), [self._journals[row] for row in rows]
        steps, spec = super().step_together(rows, taken), self._envs[0].spec
        self._action_dtype = taken.dtype if spec.continuous else np.min_scalar_type(spec.actions)
        for row, journal, action in zip(
            rows, journals, taken.astype(self._action_dtype), strict=True
        ):
            journal.actions += action.tobytes()  # to no purpose, if the next game has been seeded
            journal.checks.append(self._check(row))
        return steps

    def _open(self, seeds: Sequence[int]) -> None:
        self._journals = {}

    def _begin_game(self, row: int, seed: int | None = None) -> None:
        journal = self._journals[row]
        if len(journal.checks) < STEPS_BETWEEN_SEEDS:
            super()._begin_game(row)
        else:
            self.begin(row, draw_seed(stream(journal.seed, "next seed")))

    def _check(self, row: int) -> int:
        return self._checksum(row, depth=1) % 256

    def _checksum(self, row: int, depth: int | None) -> int:
        """Of the newest `depth` frames of the stack, the mask, and the game's score and length."""
        frames, vectors = split_frames(self.stacks[row, -(depth or 0) :])
        counts = np.array([self._scores[row], self._game_steps[row], self._ages[row]], float)
        checksum = 0
        for part in (frames, vectors, counts, None if self.masks is None else self.masks[row]):
            checksum = checksum if part is None else zlib.crc32(part.data, checksum)
        return checksum
