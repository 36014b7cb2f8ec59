"""Joins one priority index and several shards into the replay buffer that the learner sees."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Protocol

import numpy as np

from rl_replay.index import PriorityIndex
from rl_repr.experience import Clips, Draw


class Pending(Protocol):
    def result(self) -> Any: ...


class ShardCall(Protocol):
    """Starts a method of a `Shard`, wherever that shard lives."""

    def __call__(self, method: str, *args: Any) -> Pending: ...


def scatter(
    shards: Mapping[range, ShardCall], method: str, envs: np.ndarray, *arguments: Any
) -> tuple[list[Pending], Callable[..., np.ndarray]]:
    """Ask each shard once for its part of a request for [B] environments.

    Args:
        arguments: Each shard gets its own rows of the arrays, and anything else as it is.

    Returns:
        The pending answers, and a function that merges their arrays into the request's order.
    """
    places, pending = [], []
    for env_ids, call in shards.items():
        own = np.flatnonzero((envs >= env_ids.start) & (envs < env_ids.stop))
        if len(own):
            places.append(own)
            parts = (one[own] if isinstance(one, np.ndarray) else one for one in arguments)
            pending.append(call(method, envs[own], *parts))

    def merge(*parts: np.ndarray) -> np.ndarray:
        if len(parts) == 1 and parts[0].flags.writeable:  # Ray's arrays are read-only
            return parts[0]
        whole = np.empty((len(envs), *parts[0].shape[1:]), parts[0].dtype)
        for own, part in zip(places, parts, strict=True):
            whole[own] = part
        return whole

    return pending, merge


class ShardedReplay:
    """The index alone chooses steps, so the number of shards cannot change a batch.

    Args:
        shards: A function that calls each shard, keyed by the environments that the shard holds.
    """

    def __init__(self, index: PriorityIndex, shards: Mapping[range, ShardCall]) -> None:
        self._shards = shards
        self.advance, self.draw, self.update = index.advance, index.draw, index.update
        self.state, self.restore = index.state, index.restore

    def fetch(
        self, draws: Sequence[Draw], horizon: int | None = None
    ) -> Callable[[], list[Clips[np.ndarray]]]:
        """Start fetching the clips of equal-sized draws. Call the result to wait."""
        envs = np.concatenate([draw.envs for draw in draws])
        steps = np.concatenate([draw.steps for draw in draws])
        pending, merge = scatter(self._shards, "fetch", envs, steps, horizon)

        def wait() -> list[Clips[np.ndarray]]:
            first, *others = (clips.result() for clips in pending)
            clips, size = first.map(merge, *others), len(draws[0].envs)
            return [clips.map(itemgetter(slice(i, i + size))) for i in range(0, len(envs), size)]

        return wait
