"""Environments that act as one batch, with their frame stacks and scores."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rl_repr.envs import make_env
from rl_repr.envs.base import Action, Outcome, Threaded
from rl_repr.envs.config import EnvConfig
from rl_repr.progress import tick


class Game(NamedTuple):
    """A finished game: all its lives, in raw rewards."""

    score: float
    steps: int
    capped: bool


class Step(NamedTuple):
    """One step of one environment, as the fields of `Chunk` describe it."""

    opening: np.ndarray | None
    frame: np.ndarray
    reward: float
    terminal: bool
    age: int
    game: Game | None


class EnvGroup:
    """N environments that restart by themselves.

    Args:
        depth: The frames that the policy sees, if not `frame_stack`.

    Attributes:
        stacks: [N, F, ...] frames that the policy sees, padded before the episode began.
    """

    def __init__(self, config: EnvConfig, seeds: Sequence[int], depth: int | None = None) -> None:
        self._life_loss_terminal = config.life_loss_terminal
        self._repeat_first = config.padding == "repeat"
        self._envs = [make_env(config) for _ in seeds]
        self._threaded = [env for env in self._envs if isinstance(env, Threaded)]
        count, spec = len(seeds), self._envs[0].spec
        shape = (count, depth or config.frame_stack, *spec.frame_shape)
        self.stacks = np.zeros(shape, spec.frame_dtype)
        self._ages = [0] * count
        self._scores = [0.0] * count
        self._game_steps = [0] * count
        for row, seed in enumerate(seeds):
            self._begin_episode(row, self._envs[row].reset(seed))

    def step(self, row: int, action: Action) -> Step:
        """Advance one environment."""
        return self._take_in(row, self._envs[row].step(action))

    def step_together(self, rows: Sequence[int], actions: Iterable[Action]) -> list[Step]:
        """Advance several. Emulators with threads of their own use any idle cores."""
        if not self._threaded:
            return [self.step(row, action) for row, action in zip(rows, actions, strict=True)]
        for row, action in zip(rows, actions, strict=True):
            self._threaded[row].send(action)
        return [self._take_in(row, self._threaded[row].receive()) for row in rows]

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _take_in(self, row: int, outcome: Outcome) -> Step:
        stack, age = self.stacks[row], self._ages[row]
        opening = stack[-1].copy() if self._game_steps[row] == 0 else None
        tick()
        self._scores[row] += outcome.reward
        self._game_steps[row] += 1
        terminal = outcome.terminated or (outcome.life_lost and self._life_loss_terminal)

        game = None
        if outcome.terminated or outcome.truncated:
            game = Game(self._scores[row], self._game_steps[row], outcome.capped)
            self._scores[row], self._game_steps[row] = 0.0, 0
            self._begin_episode(row, self._envs[row].reset())
        elif terminal:
            self._begin_episode(row, outcome.frame)
        else:
            stack[:-1] = stack[1:]
            stack[-1] = outcome.frame
            self._ages[row] += 1
        return Step(opening, outcome.frame, outcome.reward, terminal, age, game)

    def _begin_episode(self, row: int, frame: np.ndarray) -> None:
        self.stacks[row, :-1] = frame if self._repeat_first else 0
        self.stacks[row, -1] = frame
        self._ages[row] = 0
        tick()
