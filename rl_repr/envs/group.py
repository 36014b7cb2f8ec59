"""Environments that act as one batch, with their frame stacks and scores."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rl_repr.compute.progress import report_progress
from rl_repr.envs.base import Action, Outcome, Picture, Threaded
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.factory import make_env

Camera = Callable[[Picture], None]


class Game(NamedTuple):
    """A finished game. Its score is the sum of the raw rewards over all its lives.

    Attributes:
        info: The numbers in the game's last `info`, such as `is_success`.
    """

    score: float
    steps: int
    capped: bool
    info: Mapping[str, float] = {}


def mean_info(games: Sequence[Game]) -> dict[str, float]:
    """Average each number over the games that report it."""
    names = sorted({name for game in games for name in game.info})
    return {k: float(np.mean([game.info[k] for game in games if k in game.info])) for k in names}


class Step(NamedTuple):
    """One step of one environment. `Chunk` describes the fields."""

    opening: np.ndarray | None
    frame: np.ndarray
    reward: float
    terminal: bool
    age: int
    game: Game | None
    next_mask: np.ndarray | None = None


def restart(stack: np.ndarray, frame: np.ndarray, config: EnvConfig) -> None:
    """Reset a [F, ...] stack in place, so that it holds an episode's first frame and padding."""
    stack[:-1] = frame if config.padding == "repeat" else np.zeros_like(frame)
    stack[-1] = frame


def push(stack: np.ndarray, frame: np.ndarray) -> None:
    stack[:-1] = stack[1:]
    stack[-1] = frame


class EnvGroup:
    """N environments that step as a batch and reset automatically.

    Args:
        depth: The number of frames that the policy sees. The default is `frame_stack`.
        camera: Is called with a picture of every step of the first environment's first game.

    Attributes:
        stacks: [N, F, ...] frames that the policy sees, padded before the episode began.
        masks: [N, A] bool, True where a choice is allowed; None where there can be no masks.
    """

    def __init__(
        self,
        config: EnvConfig,
        seeds: Sequence[int],
        depth: int | None = None,
        camera: Camera | None = None,
    ) -> None:
        self._config = config
        self._camera = camera
        self._envs = [
            make_env(config, filmed=camera is not None and row == 0, seed=seed)
            for row, seed in enumerate(seeds)
        ]
        self._threaded = [env for env in self._envs if isinstance(env, Threaded)]
        count, spec = len(seeds), self._envs[0].spec
        self.stacks = spec.blank(count, depth or config.frame_stack)
        self.masks = None
        if config.obeys_masks and not spec.continuous:
            self.masks = np.ones((count, spec.actions), bool)
        self._ages = [0] * count
        self._scores = [0.0] * count
        self._game_steps = [0] * count
        self._open(seeds)

    @property
    def first(self) -> np.ndarray:
        """[N] bool, True where the environment's episode has just begun."""
        return np.equal(self._ages, 0)

    def step(self, row: int, action: Action) -> Step:
        """Advance one environment."""
        return self._record(row, self._envs[row].step(action))

    def step_together(self, rows: Sequence[int], actions: Iterable[Action]) -> list[Step]:
        """Advance several environments. Emulators with their own threads run in parallel."""
        if not self._threaded:
            return [self.step(row, action) for row, action in zip(rows, actions, strict=True)]
        for row, action in zip(rows, actions, strict=True):
            self._threaded[row].send(action)
        return [self._record(row, self._threaded[row].receive()) for row in rows]

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _open(self, seeds: Sequence[int]) -> None:
        for row, seed in enumerate(seeds):
            self._begin_game(row, seed)
        if self._camera is not None:
            self._camera(self._envs[0].picture())

    def _record(self, row: int, outcome: Outcome) -> Step:
        stack, age = self.stacks[row], self._ages[row]
        opening = stack[-1, ...].copy() if self._game_steps[row] == 0 else None
        report_progress()
        self._scores[row] += outcome.reward
        self._game_steps[row] += 1
        terminal = outcome.terminated or (outcome.life_lost and self._config.life_loss_terminal)

        if row == 0 and self._camera is not None:
            self._camera(self._envs[0].picture())
            if outcome.terminated or outcome.truncated:
                self._camera = None

        game, next_mask = None, self._note_mask(row)
        if outcome.terminated or outcome.truncated:
            game = Game(self._scores[row], self._game_steps[row], outcome.capped, outcome.info)
            self._begin_game(row)
        elif terminal:
            self._begin_episode(row, outcome.frame)
        else:
            push(stack, outcome.frame)
            self._ages[row] += 1
        return Step(opening, outcome.frame, outcome.reward, terminal, age, game, next_mask)

    def _begin_game(self, row: int, seed: int | None = None) -> None:
        self._scores[row], self._game_steps[row] = 0.0, 0
        self._begin_episode(row, self._envs[row].reset(seed))

    def _begin_episode(self, row: int, frame: np.ndarray) -> None:
        restart(self.stacks[row], frame, self._config)
        self._ages[row] = 0
        self._note_mask(row)
        report_progress()

    def _note_mask(self, row: int) -> np.ndarray | None:
        if self.masks is None:
            return None
        self.masks[row] = True if (mask := self._envs[row].mask) is None else mask
        return self.masks[row].copy()
