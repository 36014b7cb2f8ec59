"""Converts any of a custom environment's observations to the frame that replay stores."""

from typing import Any

import gymnasium as gym
import numpy as np

from rl_repr.envs.config import EnvConfig
from rl_repr.envs.custom.entries import Entry, chosen_entries
from rl_repr.envs.custom.frames import FrameConverter
from rl_repr.envs.custom.grids import GridConverter
from rl_repr.envs.states import StateConverter
from rl_repr.errors import BadData, ConfigError
from rl_repr.experience import frame_with_vector

_TOLERANCE = 1e-6  # of a bound, which may have been rounded to float32


class ObservationConverter:
    """Lays the images or grids side by side, and joins all other entries into one vector.

    Side by side, each camera has its own cells of the latent, and so its own flow.

    Args:
        stacked: The first axis of each entry is known to count frames.

    Attributes:
        images: The converter of each image or grid.
        frame_shape, vector_size, flags, description: As in `EnvSpec`.
    """

    def __init__(self, space: gym.Space, config: EnvConfig, *, stacked: bool = False) -> None:
        self._env_id = config.id
        entries, text = chosen_entries(space, config)
        arrays = _arrays(entries, config)
        kind = GridConverter if config.main == "grid" else FrameConverter
        self.images: list[tuple[Entry, Any]] = [
            (one, kind(one.space, config, stacked=stacked))  # type: ignore[arg-type]
            for one in arrays
        ]
        others = [one for one in entries if one.path not in {array.path for array in arrays}]
        self._numbers = others if config.has_vector else []
        if config.has_vector and not others:
            raise ConfigError(f"{config.id} observes no vector. Remove env.observation.")

        self.frame_shape: tuple[int, ...] = ()
        self.vector_size, self.flags = 0, tuple[int, ...]()
        if self._numbers:
            self._to_vector = StateConverter([one.space for one in self._numbers], config)
            self.frame_shape, self.flags = self._to_vector.frame_shape, self._to_vector.flags
        if self.images:
            self.vector_size = sum(self.frame_shape)
            channels, heights, widths = zip(*(x.frame_shape for _, x in self.images), strict=True)
            self.frame_shape = (max(channels), max(heights), sum(widths))
        self.description = self._described(config, text)

    def __call__(self, observation: Any) -> np.ndarray:
        """Return a new frame: [C, H, W] bytes, a [D] state, or a record of both."""
        env_id = self._env_id
        if not self.images:
            return self._to_vector([one.of(observation, env_id) for one in self._numbers])
        frame = _side_by_side(
            [convert(one.of(observation, env_id)) for one, convert in self.images]
        )
        if not self._numbers:
            return frame
        vector = self._to_vector([one.of(observation, env_id) for one in self._numbers])
        return frame_with_vector(frame, vector)

    def picture(self, observation: Any) -> np.ndarray:
        """Return the newest images as [H, W, 3] bytes, without resizing."""
        pictures = [x.picture(one.of(observation, self._env_id)) for one, x in self.images]
        return _side_by_side([one.transpose(2, 0, 1) for one in pictures]).transpose(1, 2, 0)

    def check_bounds(self, observation: Any) -> None:
        """Refuse values that the space rules out. Training does not, as many tasks give some."""
        for entry in [*(one for one, _ in self.images), *self._numbers]:
            if not isinstance(space := entry.space, gym.spaces.Box):
                continue
            given = np.asarray(entry.of(observation, self._env_id), float).reshape(space.shape)
            slack = _TOLERANCE * np.maximum(np.abs(given), 1)
            inside = (given + slack >= space.low) & (given - slack <= space.high)
            if space.low.dtype.kind != "f":
                inside &= given == np.rint(given)
            if not inside.all():
                raise BadData(
                    f"{f'The entry {entry.name}' if entry.path else 'The observation'} holds "
                    f"{given[~inside][0]:g}, which is outside {' '.join(str(space).split())}, the "
                    f"space of {self._env_id}. If the environment itself gives such values, load "
                    "the policy with check_bounds=False."
                )

    def _described(self, config: EnvConfig, text: list[Entry]) -> str:
        shown = "a grid" if config.main == "grid" else "an image"
        parts = [(one, f"{shown} of shape {one.space.shape}") for one, _ in self.images]
        parts += [(one, f"{gym.spaces.flatdim(one.space):,} number(s)") for one in self._numbers]
        seen = ", ".join(f"{one.name} as {what}" if one.path else what for one, what in parts)
        return "; ".join([seen, *(f"{one.name} is text, and is left out" for one in text)])


def _arrays(entries: list[Entry], config: EnvConfig) -> list[Entry]:
    """The entries to treat as images or grids. `env.observation` overrules their looks."""
    if config.main == "state":
        return []
    found = [one for one in entries if one.kind == config.main]
    if found := found or [one for one in entries if one.is_array]:
        return found
    raise ConfigError(
        f"{config.id} observes {', '.join(str(one.space) for one in entries)}, which is not "
        f"{'a grid' if config.main == 'grid' else 'an image'}. That needs a Box of shape (H, W), "
        "(H, W, C) or (C, H, W), or a stack of those. Remove env.observation, env.frame_size and "
        "env.grayscale, or set env.pixels=true to learn from a rendered view."
    )


def _side_by_side(frames: list[np.ndarray]) -> np.ndarray:
    """Join [C, H, W] frames along their width. Zeros stand for missing channels and rows."""
    if len(frames) == 1:
        return frames[0]
    channels, height, _ = np.max([frame.shape for frame in frames], axis=0)
    padding = ([(0, channels - len(one)), (0, height - one.shape[1]), (0, 0)] for one in frames)
    return np.concatenate(list(map(np.pad, frames, padding)), axis=2)
