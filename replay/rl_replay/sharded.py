"""One index over many shards: replay as the learner sees it."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Protocol

import numpy as np

from rl_replay.index import PriorityIndex
from rl_repr.experience import Clips, Draw


class PendingClips(Protocol):
    def result(self) -> Clips[np.ndarray]: ...


# Starts `Shard.fetch`, wherever that shard lives.
Fetcher = Callable[[np.ndarray, np.ndarray], PendingClips]


class ShardedReplay:
    """The index alone chooses steps, so the number of shards cannot change a batch.

    Args:
        shards: Each shard's fetcher, by the environments that it holds.
    """

    def __init__(self, index: PriorityIndex, shards: Mapping[range, Fetcher]) -> None:
        self._shards = shards
        self.advance, self.draw, self.update = index.advance, index.draw, index.update

    def fetch(self, draws: Sequence[Draw]) -> Callable[[], list[Clips[np.ndarray]]]:
        """Ask each shard once for its part of equal-sized draws. Call the result to wait."""
        envs = np.concatenate([draw.envs for draw in draws])
        steps = np.concatenate([draw.steps for draw in draws])
        places, pending = [], []
        for env_ids, fetcher in self._shards.items():
            own = np.flatnonzero((envs >= env_ids.start) & (envs < env_ids.stop))
            if len(own):
                places.append(own)
                pending.append(fetcher(envs[own], steps[own]))

        def merge(*parts: np.ndarray) -> np.ndarray:
            if len(parts) == 1 and parts[0].flags.writeable:  # Ray's arrays are read-only
                return parts[0]
            whole = np.empty((len(envs), *parts[0].shape[1:]), parts[0].dtype)
            for own, part in zip(places, parts, strict=True):
                whole[own] = part
            return whole

        def wait() -> list[Clips[np.ndarray]]:
            first, *others = (clips.result() for clips in pending)
            clips, size = first.map(merge, *others), len(draws[0].envs)
            return [clips.map(itemgetter(slice(i, i + size))) for i in range(0, len(envs), size)]

        return wait
