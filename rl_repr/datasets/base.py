"""A dataset as one long sequence of rows, of which any stretch can be read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from rl_repr.envs import EnvConfig, EnvSpec, registry
from rl_repr.envs.base import ActionKind, TrueState
from rl_repr.errors import ConfigError

# With another value of one of these, a frame or a step means something else to an encoder.
_MEANING = ("observation", "action_repeat", "camera", "keys", "pixels", "channels", "wrappers")


class Split(IntEnum):
    TRAINING, VALIDATION, TEST = range(3)


# Seven games in ten, one and two, as in Anand et al. 2019. The first three have one of each. Whole
# and cut games may alternate, so each split has odd and even places.
_SPLITS = np.array([0, 1, 2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2, 0, 1, 0, 0, 0, 0, 2])


def split_of(games: np.ndarray) -> np.ndarray:
    """Each game's `Split`. No seed is involved, so every run leaves out the same test games."""
    return _SPLITS[games % len(_SPLITS)]


@dataclass(frozen=True)
class Rows:
    """N consecutive frames. A game's final frame has a row of its own, with no action.

    Attributes:
        frames: [N, ...] as `EnvSpec.blank` makes them.
        actions: [N, ...] what was done at each frame.
        rewards: [N] the raw reward for doing it.
        terminal: [N] bool, True where nothing follows the action: the game or a life is lost.
        last: [N] bool, True at a game's final frame.
        ages: [N] steps since the episode began.
        state: The true state at each frame, as [N, ...] arrays by name. NaN marks a gap.
        games: [N] each row's game, counted through the whole dataset.
    """

    frames: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    last: np.ndarray
    ages: np.ndarray
    state: dict[str, np.ndarray]
    games: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def __len__(self) -> int:
        return len(self.last)

    def __getitem__(self, rows: slice | np.ndarray) -> "Rows":
        columns = {name: x[rows] for name, x in vars(self).items() if name != "state"}
        return Rows(**columns, state={name: x[rows] for name, x in self.state.items()})

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        names = [one.name for one in fields(Rows) if one.name != "state"]
        columns = {name: np.concatenate([getattr(x, name) for x in parts]) for name in names}
        state = {
            name: np.concatenate([x.state.get(name, np.full(len(x), np.nan)) for x in parts])
            for name in dict.fromkeys(name for part in parts for name in part.state)
        }
        return Rows(**columns, state=state)


def state_columns(states: Sequence[TrueState]) -> dict[str, np.ndarray]:
    """Turn each row's true state into `Rows.state`."""
    names = dict.fromkeys(name for state in states for name in state)
    return {name: np.array([state.get(name, np.nan) for state in states]) for name in names}


class Dataset(ABC):
    """Call `show_as` before `read`. Only the parts that a read touches are opened.

    Attributes:
        path: Its absolute path.
        sha256: Tells it from every other dataset, wherever it lies.
        env: The settings that it was recorded with.
        chosen_by_reader: The settings under `env` that need not be those.
        from_a_policy: False for random play.
        stores_frames: It holds frames as `env` made them, and not the observations before that.
        spec: The shapes of what `read` returns.
    """

    sha256: str
    env: EnvConfig
    from_a_policy: bool
    stores_frames = True
    spec: EnvSpec
    chosen_by_reader: tuple[str, ...] = (
        *("frame_size", "keep_aspect", "grayscale"),
        *("frame_stack", "padding", "normalize"),
    )

    def __init__(self, path: Path, *, rows: Sequence[int], games: Sequence[int]) -> None:
        """`rows` and `games` give each part's length, and the number of games that end in it."""
        self.path = path.resolve()
        self._first_rows, self._first_games = (np.cumsum([0, *x]) for x in (rows, games))

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    @property
    def games(self) -> int:
        return int(self._first_games[-1])

    @property
    def steps(self) -> int:
        return len(self) - self.games

    @property
    def fixed_settings(self) -> dict[str, Any]:
        """The settings under `env` that a run on it takes over, by name."""
        return self.env.model_dump(exclude={*self.chosen_by_reader, *self.env.unused()})

    def show_as(self, env: EnvConfig) -> None:
        """Give frames as a run with those settings sees them, or refuse if that is impossible."""
        if _bare(env.id) != _bare(self.env.id):
            raise self.misfit(f"it shows {self.env.id}, not {env.id}", f"--env {env.id}")
        for name in (name for name in _MEANING if name not in self.chosen_by_reader):
            if (wanted := getattr(env, name)) != (found := getattr(self.env, name)):
                raise self.misfit(f"it has env.{name}={found}", f"env.{name}={wanted}")
        self.spec = self._convert_to(env)

    def read(self, start: int, stop: int, *, with_state: bool = False) -> Rows:
        """Return the rows from `start` to `stop`, which must lie within the dataset."""
        found, ends = [], self._first_rows
        for part in range(np.searchsorted(ends, start, "right") - 1, np.searchsorted(ends, stop)):
            wanted = slice(max(start - ends[part], 0), min(stop, ends[part + 1]) - ends[part])
            rows = self._read_part(part, wanted, with_state=with_state)
            found.append(replace(rows, games=rows.games + self._first_games[part]))
        return Rows.joined(found)

    def damage(self, cause: object) -> ConfigError:
        return damaged(self.path, cause)

    def misfit(self, cause: str, flags: str) -> ConfigError:
        return ConfigError(
            f"The dataset {self.path} does not fit this run: {cause}. Match that, or collect one "
            f"with {flags}."
        )

    @abstractmethod
    def kinds(self, env: EnvConfig) -> tuple[str, ActionKind]:
        """What `kinds_of` says of the environment, without opening it."""

    @abstractmethod
    def verify(self) -> None:
        """Refuse a damaged dataset before any work is done on it."""

    @abstractmethod
    def _convert_to(self, env: EnvConfig) -> EnvSpec: ...

    @abstractmethod
    def _read_part(self, part: int, rows: slice, *, with_state: bool) -> Rows:
        """Its `games` count from the part's first."""


def damaged(path: Path, cause: object) -> ConfigError:
    text = " ".join(str(cause).split()).rstrip(".")
    return ConfigError(f"The dataset {path} is damaged: {text}. Copy it again, or make it anew.")


def _bare(env_id: str) -> str:
    """One environment has several ids, depending on who imports its module."""
    return registry.bare(env_id.rpartition(":")[2]).removesuffix("()")
