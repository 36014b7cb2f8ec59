"""Samples long windows of consecutive frames, across shards, for agents that learn a model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rl_replay.sharded import ShardCall, scatter
from rl_replay.streams import Streams
from rl_repr.experience import MASK, NEXT_MASK, Windows, WindowSpec, split_frames

_COLUMNS = ("ages", "actions", "rewards", "terminal", MASK, NEXT_MASK)


class Places(NamedTuple):
    """Where B windows of L rows came from.

    Attributes:
        envs: [B].
        steps: [B, L] the step that acted on each row, or that led to it if it is `last`.
        last: [B, L] bool, True at an episode's final frame, on which no step acted.
    """

    envs: np.ndarray
    steps: np.ndarray
    last: np.ndarray


class WindowedStreams(Streams):
    """`Streams` that also serves windows. It keeps nothing for each step."""

    def __init__(self, shards: Mapping[range, ShardCall], rng: np.random.Generator) -> None:
        super().__init__(shards, rng)
        envs = max(env_ids.stop for env_ids in shards)
        self._floors = np.zeros(envs, np.int64)  # no step below these is stored
        self._unserved = np.zeros(envs, np.int64)  # where each stream's next new window begins

    def windows(
        self, spec: WindowSpec, lengths: np.ndarray, capacity: int
    ) -> tuple[Windows[np.ndarray], Places]:
        """Sample among the last `capacity` steps of streams that have these [envs] lengths."""
        oldest, newest = np.maximum(lengths - capacity, self._floors), lengths - spec.length
        if (newest < oldest).any():
            raise LookupError("Replay holds no whole window yet.")
        starts = self._new_starts(spec, oldest, newest) if spec.newest_first else []
        while len(starts) < spec.count:
            starts += self._random_starts(spec, oldest, newest)
        envs, steps = np.array(starts[: spec.count]).T
        return self._cut(envs, steps, spec)

    def revise(self, places: Places, extras: Mapping[str, np.ndarray]) -> None:
        """Replace the policy's extras in the last K rows of those windows, by [B, K, ...] ones."""
        pending = []
        for name, values in extras.items():
            steps, acted = (x[:, -values.shape[1] :] for x in (places.steps, ~places.last))
            envs = places.envs[acted.nonzero()[0]]
            pending += scatter(self._shards, "revise", envs, steps[acted], values[acted], name)[0]
        for call in pending:  # a checkpoint may follow
            call.result()

    def state(self) -> dict[str, Any]:
        return super().state() | {"unserved": self._unserved.copy()}

    def restore(self, state: Mapping[str, Any], emptied_at: np.ndarray | None = None) -> None:
        """`emptied_at` has the [envs] steps at which collection resumes, if none were saved."""
        super().restore(state)
        self._unserved[:] = state.get("unserved", 0)
        self._floors[:] = 0 if emptied_at is None else emptied_at

    def _new_starts(
        self, spec: WindowSpec, oldest: np.ndarray, newest: np.ndarray
    ) -> list[tuple[int, int]]:
        """Windows that follow each other in a stream, the longest waiting first."""
        unserved = np.maximum(self._unserved, oldest, out=self._unserved)
        starts: list[tuple[int, int]] = []
        while len(starts) < spec.count and len(ready := np.flatnonzero(unserved <= newest)):
            env = int(ready[unserved[ready].argmin()])
            starts.append((env, int(unserved[env])))
            steps = unserved[env] + np.arange(spec.length)
            ages = self._lookup(np.array([env]), steps[None], ["ages"])["ages"]
            unserved[env] += (_rows_of_steps(ages == 0) < spec.length).sum()
        return starts

    def _random_starts(
        self, spec: WindowSpec, oldest: np.ndarray, newest: np.ndarray
    ) -> list[tuple[int, int]]:
        """Uniform starts. Any that `spec` rules out are dropped, so there may be too few."""
        envs = self._rng.integers(len(oldest), size=spec.count * (1 if spec.across_episodes else 8))
        steps = self._rng.integers(oldest[envs], newest[envs] + 1)
        if not spec.across_episodes:
            reach = spec.length - 2  # from the window's first step to the one behind its last row
            ages = self._lookup(envs, steps[:, None] + [0, reach], ["ages"])["ages"]
            allowed = (ages[:, 0] == 0) | (ages[:, 1] >= reach)
            envs, steps = envs[allowed], steps[allowed]
        return list(zip(envs.tolist(), steps.tolist(), strict=True))

    def _cut(
        self, envs: np.ndarray, starts: np.ndarray, spec: WindowSpec
    ) -> tuple[Windows[np.ndarray], Places]:
        rows, each = np.arange(spec.length), np.arange(len(envs))[:, None]
        # Column k + 1 is that of step k, since row 0 takes its action from the step before.
        span = np.maximum(starts[:, None] + np.arange(-1, spec.length), 0)
        stored = self._lookup(envs, span, _COLUMNS)
        begins = stored["ages"][:, 1:] == 0
        row_of_step = _rows_of_steps(begins)
        step = (row_of_step[:, None, :] <= rows[:, None]).sum(axis=2) - 1
        last = row_of_step[each, step] != rows
        first = begins[each, step] & ~last

        def on_arrival(name: str) -> np.ndarray:
            values = stored[name][each, step + last]
            values[first] = 0
            return values

        masks = None
        if MASK in stored:
            masks = np.where(first[..., None], stored[MASK][each, step + 1], on_arrival(NEXT_MASK))
        steps = starts[:, None] + step
        flat = self._frames(envs=envs.repeat(spec.length), steps=steps.ravel(), after=last.ravel())
        frames, vectors = split_frames(flat.reshape(*steps.shape, *flat.shape[1:]))
        extras = self._lookup(envs, starts[:, None], spec.extras) if spec.extras else {}
        windows = Windows(
            frames=frames,
            actions=on_arrival("actions"),
            rewards=on_arrival("rewards"),
            first=first,
            last=last,
            terminal=on_arrival("terminal"),
            extras={name: values[:, 0] for name, values in extras.items()},
            masks=masks,
            vectors=vectors,
        )
        return windows, Places(envs, steps, last)

    def _lookup(
        self, envs: np.ndarray, steps: np.ndarray, names: Sequence[str]
    ) -> dict[str, np.ndarray]:
        pending, merge = scatter(self._shards, "lookup", envs, steps, names)
        parts = [call.result() for call in pending]
        return {name: merge(*(part[name] for part in parts)) for name in parts[0]}


def _rows_of_steps(begins: np.ndarray) -> np.ndarray:
    """The row that each of [B, L] steps acted on, given which of them begin an episode.

    Each episode that ends puts in a row for its final frame, which moves the later ones down.
    """
    return np.arange(begins.shape[1]) + begins.cumsum(axis=1) - begins[:, :1]
