"""Reads stored steps in order, across shards, as rollouts or as pairs of nearby frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rl_replay.sharded import ShardCall, scatter
from rl_repr.experience import Rollout, split_frames


class Streams:
    """Makes every random choice itself, so the number of shards cannot change a result.

    A `steps` argument is a range of positions, the same in every environment's stream.

    Args:
        shards: A function that calls each shard, keyed by the shard's environments, in order.
        rng: The generator that chooses pairs and ranges of steps.
    """

    def __init__(self, shards: Mapping[range, ShardCall], rng: np.random.Generator) -> None:
        self._shards = shards
        self._rng = rng

    def rollout(
        self, steps: range, history: int, repeat_first: bool = False
    ) -> Rollout[np.ndarray]:
        """Return those steps, each with the last `history` frames of its episode, padded."""
        columns, extras = self._records(steps)
        ages, terminal = columns["ages"], columns["terminal"]
        ends = np.ones_like(terminal)
        ends[:, :-1] = ages[:, 1:] == 0
        cut = ends & ~terminal

        positions = np.arange(steps.start - history + 1, steps.stop)
        needed = positions >= steps.start - ages[:, :1]  # [E, history − 1 + T]
        indices = needed.cumsum().reshape(needed.shape)  # 0 is the black frame
        in_episode = np.arange(history)[::-1] <= ages[..., None]
        windows = sliding_window_view(indices, history, axis=1)
        padding = windows[..., -1:] - ages[..., None] if repeat_first else 0
        histories = np.where(in_episode, windows, padding)
        last_frames = indices.max() + 1 + np.arange(cut.sum())

        (envs, places), (cut_envs, cut_places) = needed.nonzero(), cut.nonzero()
        frames = self._frames(
            envs=np.concatenate([envs, cut_envs]),
            steps=np.concatenate([positions[places], steps.start + cut_places]),
            after=np.repeat([False, True], [len(envs), len(cut_envs)]),
        )
        frames, vectors = split_frames(np.concatenate([np.zeros_like(frames[:1]), frames]))
        return Rollout(
            frames=frames,
            vectors=vectors,
            histories=histories,
            bootstraps=np.column_stack([histories[cut][:, 1:], last_frames]),
            actions=columns["actions"],
            rewards=columns["rewards"],
            terminal=terminal,
            cut=cut,
            versions=columns["versions"],
            extras=extras,
        )

    def pairs(self, steps: range, *, count: int, window: int) -> np.ndarray:
        """Sample [count, 2, C, H, W] pairs of frames of one episode, 1 to `window` steps apart.

        The gap is uniform over those that occur, and then the pair over all with that gap. If no
        episode has two steps, a frame is paired with itself.
        """
        ages = self._records(steps)[0]["ages"]
        reach = np.minimum(ages, np.arange(len(steps)))  # how far back each step's partner may lie
        longest = min(window, reach.max())
        gaps = self._rng.integers(min(1, longest), longest + 1, size=count)
        farthest_first = np.argsort(-reach, axis=None, kind="stable")
        candidates = np.searchsorted(-reach.ravel()[farthest_first], -gaps, side="right")
        envs, later = np.divmod(farthest_first[self._rng.integers(candidates)], len(steps))
        frames = self._frames(
            envs=envs.repeat(2),
            steps=steps.start + np.column_stack([later - gaps, later]).ravel(),
            after=np.zeros(2 * count, bool),
        )
        return split_frames(frames.reshape(count, 2, *frames.shape[1:]))[0]

    def stretch(self, stored: int, *, length: int, stride: int) -> range:
        """Choose `length` of the first `stored` positions, from a random multiple of `stride`."""
        length = min(length, stored)
        start = stride * int(self._rng.integers((stored - length) // stride + 1))
        return range(start, start + length)

    def state(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state}

    def restore(self, state: Mapping[str, Any], emptied_at: np.ndarray | None = None) -> None:
        self._rng.bit_generator.state = state["rng"]

    def _records(self, steps: range) -> list[dict[str, np.ndarray]]:
        """Return the [E, T, ...] columns and extras of all shards."""
        pending = [call("records", steps) for call in self._shards.values()]
        return [
            {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            for parts in zip(*(records.result() for records in pending), strict=True)
        ]

    def _frames(self, *, envs: np.ndarray, steps: np.ndarray, after: np.ndarray) -> Any:
        pending, merge = scatter(self._shards, "frames", envs, steps, after)
        return merge(*(frames.result() for frames in pending))
