"""Saving the workers' state and restoring it. Only the driver touches the disk."""

import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rl_cluster.driver.schedule import Position
from rl_cluster.driver.workers import Workers
from rl_cluster.runtimes.base import Future, Worker
from rl_repr.config import RunConfig
from rl_repr.experience import sha256
from rl_repr.recipes import schema
from rl_repr.runs.best import save_best
from rl_repr.runs.checkpoint import Checkpoint
from rl_repr.runs.summary import Best

# Replay travels in pieces of this size before compression, a few at a time.
_PIECE_BYTES = 16 * 2**20
_IN_FLIGHT = 4


def snapshot(
    workers: Workers,
    config: RunConfig,
    position: Position,
    own_state: dict[str, Any],
    own_arrays: dict[str, dict[str, np.ndarray]],
) -> tuple[str, Iterator[tuple[str, bytes]]]:
    """Return the networks' digest and a checkpoint's files. Training must wait for the last one.

    Args:
        own_state, own_arrays: The driver's own entries for `state.json`, and its files of arrays.
    """
    networks, arrays, learner = workers.learner.call("save").result()
    digest = sha256(networks)
    state = {"settings": schema.as_tree(config), "steps": position.steps}
    state |= {"pretrained": position.pretrained, "weights_sha256": digest, **learner, **own_state}

    def files() -> Iterator[tuple[str, bytes]]:
        yield "state.json", json.dumps(state, indent=2).encode()
        for name, contents in {"networks": networks, "learner": arrays, **own_arrays}.items():
            yield f"{name}.safetensors", safetensors.numpy.save(contents)
        pending: deque[tuple[str, Future]] = deque()
        for name, shard, env_id, steps in _pieces(workers, config, position.steps):
            pending.append((name, shard.call("export", env_id, steps)))
            if len(pending) == _IN_FLIGHT:
                name, piece = pending.popleft()
                yield name, piece.result()
        yield from ((name, piece.result()) for name, piece in pending)

    return digest, files()


def save_as_best(
    config: RunConfig, directory: Path, networks: dict[str, np.ndarray], own_state: dict[str, Any]
) -> Best:
    """Keep these networks as the run's best. `own_state` has their `steps` and `score`."""
    state = {"settings": schema.as_tree(config), "weights_sha256": sha256(networks)}
    return save_best(directory, networks, state | own_state)


def restore(workers: Workers, config: RunConfig, saved: Checkpoint) -> None:
    """Put new workers, with any number of shards, into the saved state."""
    steps = saved.state["steps"]
    arrays = saved.arrays("networks"), saved.arrays("learner")
    pending = deque([workers.learner.call("restore", *arrays, saved.state)])
    oldest = config.stream_lengths(steps) - _kept(config, steps)
    pending += [shard.call("begin_at", oldest[ids]) for ids, shard in workers.shards.items()]
    for name in sorted(name for name in saved.checksums if name.startswith("replay-")):
        env_id = int(name.split("-")[1])
        shard = next(shard for ids, shard in workers.shards.items() if env_id in ids)
        pending.append(shard.call("restore", saved.read(name)))
        while len(pending) >= _IN_FLIGHT:
            pending.popleft().result()
    for call in pending:
        call.result()


def _kept(config: RunConfig, steps: int) -> Any:
    """[envs] how many of each stream's newest steps a checkpoint holds."""
    return config.stream_lengths(steps).clip(max=config.ring_per_env * config.replay.saved)


def _pieces(
    workers: Workers, config: RunConfig, steps: int
) -> Iterator[tuple[str, Worker, int, range]]:
    size = _PIECE_BYTES // (workers.spec.frame_bytes + config.agent.extra_bytes())
    lengths, kept = config.stream_lengths(steps), _kept(config, steps)
    for env_ids, shard in workers.shards.items():
        for env_id in env_ids:
            stop = int(lengths[env_id])
            for start in range(stop - kept[env_id], stop, size):
                name = f"replay-{env_id:04d}-{start:012d}.arrow"
                yield name, shard, env_id, range(start, min(start + size, stop))
