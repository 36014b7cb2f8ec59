"""Timing one full replay shard and its priority index, in this process."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rl_cluster.benchmarking.synthetic import SyntheticReplay
from rl_cluster.benchmarking.timing import seconds_each
from rl_replay import ShardedReplay, WindowedStreams
from rl_repr.compute.machine import keep_freed_memory
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec


def measure(config: RunConfig, spec: EnvSpec, seconds: float) -> dict[str, Any]:
    """Time inserts, and then sampling clips with new priorities, windows, or the latest rollout."""
    keep_freed_memory()  # as beside an inline learner
    store = SyntheticReplay(config, spec)
    inserted = config.envs * len(store.chunk.actions)
    inserts_per_second = inserted / seconds_each(store.insert, seconds / 2)

    if isinstance(replay := store.replay, ShardedReplay):
        size = config.agent.batch_size
        read: Callable[[], Any] = partial(_sample, replay, np.random.default_rng(0), size)
    elif config.agent.sampling == "windows":
        size, lengths = config.agent.batch_size, config.stream_lengths(store.steps)
        wanted = config.agent.window_spec, lengths, config.capacity_per_env  # type: ignore[attr-defined]
        read = partial(_windows, replay, *wanted)
    else:
        size, stored = config.round_size, store.steps // config.envs
        latest = range(stored - config.steps_per_round, stored)
        read = partial(replay.rollout, latest, config.clip_spec.history)
    sizes: list[int] = []
    read().map(lambda array: sizes.append(array.nbytes))
    batch_seconds = seconds_each(read, seconds / 2)
    return {
        "capacity": config.capacity_per_env * config.envs,
        "inserts_per_second": inserts_per_second,
        "batch_size": size,
        "batch_bytes": sum(sizes),
        "batch_ms": 1e3 * batch_seconds,
        "samples_per_second": size / batch_seconds,
    }


def _sample(replay: ShardedReplay, rng: np.random.Generator, size: int) -> object:
    draw = replay.draw(size, 0.5)
    (clips,) = replay.fetch([draw])()
    replay.update(draw, rng.random(size))
    return clips


def _windows(replay: WindowedStreams, *wanted: Any) -> object:
    return replay.windows(*wanted)[0]
