"""Splits an observation space into its entries, and tells images, grids, vectors and text apart."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

from rl_repr.envs.config import EnvConfig
from rl_repr.envs.custom.brightness import is_unbounded
from rl_repr.envs.custom.grids import MOST_CODES
from rl_repr.errors import BadData, ConfigError

Kind = Literal["pixels", "grid", "state", "text"]

# Bytes are more likely to be brightnesses than other whole numbers are.
_LARGEST_GRID_OF_BYTES, _LARGEST_GRID = 16, 32
_SMALLEST_GRID, _SMALLEST_IMAGE = 5, 8


class Entry(NamedTuple):
    """A space that is neither a `Dict` nor a `Tuple`, with the keys that lead to it."""

    path: tuple[str | int, ...]
    space: gym.Space

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def is_array(self) -> bool:
        """Whether it has the axes of an image or a grid."""
        return isinstance(self.space, gym.spaces.Box) and len(self.space.shape) in (2, 3, 4)

    @property
    def kind(self) -> Kind:
        space = self.space
        if isinstance(space, gym.spaces.Text) or getattr(space.dtype, "kind", "") in ("U", "S"):
            return "text"
        if not (self.is_array and isinstance(space, gym.spaces.Box)):
            return "state"
        sides = sorted(space.shape[-3:])
        # Two equal axes are the height and the width, however many channels there are.
        shorter, longer = sides[:2] if len(sides) == 3 and sides[0] == sides[1] > 4 else sides[-2:]
        floats, span = space.low.dtype.kind == "f", float(space.high.max()) - float(space.low.min())
        if floats:
            unbounded = is_unbounded(space.low, space.high, space.low.dtype)
            table = len(sides) == 2 and shorter <= _LARGEST_GRID and space.low.min() < 0
            small = table or (unbounded and longer <= _LARGEST_GRID)
        else:
            small = longer <= (_LARGEST_GRID_OF_BYTES if span >= 255 else _LARGEST_GRID)
        if not small:
            return "pixels" if shorter >= _SMALLEST_IMAGE else "state"
        return "state" if floats or span >= MOST_CODES or shorter < _SMALLEST_GRID else "grid"

    def of(self, observation: Any, env_id: str) -> Any:
        try:
            for key in self.path:
                observation = observation[key]
        except (LookupError, TypeError):
            raise BadData(
                f"An observation of {env_id} lacks the entry {self.name}, which its "
                "observation_space declares."
            ) from None
        return observation


def chosen_entries(space: gym.Space, config: EnvConfig) -> tuple[list[Entry], list[Entry]]:
    """Return the entries that `env.keys` picks, and the text that is left out without it."""
    entries, text = list(_entries(space, ())), []
    if config.keys:
        for key in config.keys:
            if not any(_matches(one, key) for one in entries):
                found = ", ".join(one.name for one in entries if one.path)
                fix = f"Its entries are {found}" if found else "It has no entries, so remove that"
                raise ConfigError(
                    f"env.keys names {key!r}, but {config.id} has no such entry. {fix}."
                )
        entries = [one for one in entries if any(_matches(one, key) for key in config.keys)]
    else:
        text = [one for one in entries if one.kind == "text"]
        entries = [one for one in entries if one.kind != "text"]
    unsupported = [one for one in entries if not _can_flatten(one.space)]
    if unsupported or not entries:
        path, found_space = (unsupported or [Entry((), space)])[0]
        where = f" as its entry {unsupported[0].name}" if path else ""
        raise ConfigError(
            f"{config.id} observes {found_space}{where}, which is no image, grid or vector. "
            + ("Pick other entries with env.keys." if path else "Try env.pixels=true.")
        )
    return entries, text


def observation_kind(entries: list[Entry]) -> str:
    """Return the `env.observation` that uses all of these entries."""
    kinds = {one.kind for one in entries}
    for main in ("pixels", "grid"):
        if main in kinds:
            return main if len(kinds) == 1 else f"{main}+state"
    return "state"


def _entries(space: gym.Space, path: tuple[str | int, ...]) -> Iterator[Entry]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        parts: Any = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from _entries(part, (*path, key))
    elif isinstance(space, gym.spaces.MultiBinary):
        yield Entry(path, gym.spaces.Box(0, 1, space.shape, np.int8))
    else:
        yield Entry(path, space)


def _matches(entry: Entry, key: str) -> bool:
    return entry.name == key or fnmatchcase(entry.name, key) or entry.name.startswith(f"{key}/")


def _can_flatten(space: gym.Space) -> bool:
    try:
        return gym.spaces.flatdim(space) > 0
    except (ValueError, NotImplementedError):
        return False
