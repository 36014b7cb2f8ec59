"""Saving the workers' state and restoring it. Only the driver touches the disk."""

import json
import time
from collections import deque
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

import safetensors.numpy

from rl_cluster.driver.schedule import Position
from rl_cluster.driver.workers import Workers
from rl_cluster.runtimes.base import Future, Worker
from rl_repr.config import RunConfig
from rl_repr.experience import sha256
from rl_repr.recipes import schema
from rl_repr.runs import checkpoint
from rl_repr.runs.best import save_best
from rl_repr.runs.checkpoint import Checkpoint, name_at
from rl_repr.runs.summary import Best

# Replay travels in pieces of this size before compression, a few at a time.
_PIECE_BYTES = 16 * 2**20
_IN_FLIGHT = 4

_LEAST_SECONDS_BETWEEN = 120
# Half of the 2% allowed, since a filling replay costs more at the next checkpoint than at the last.
_SHARE_OF_TIME = 0.01


class SaveTimer:
    """Says when a checkpoint is due: by `checkpoint.every`, or else by what the last one cost."""

    def __init__(self, config: RunConfig, steps: int) -> None:
        self._every = config.checkpoint.every
        self.saved(steps, seconds=0)

    def saved(self, steps: int, seconds: float) -> None:
        self._steps = steps
        self._next = time.monotonic() + max(_LEAST_SECONDS_BETWEEN, seconds / _SHARE_OF_TIME)

    def due(self, steps: int, *, pretraining: bool = False) -> bool:
        """Pretraining takes no steps, so there the clock always decides."""
        if self._every and not pretraining:
            return steps // self._every > self._steps // self._every
        return time.monotonic() >= self._next


def save(
    workers: Workers,
    config: RunConfig,
    folder: Path,
    position: Position,
    own_state: dict[str, Any],
    spared: Container[int] = (),
) -> str:
    """Write a checkpoint into a run's `checkpoints` folder, and return its networks' digest.

    Args:
        own_state: The driver's own entries for `state.json`.
        spared: The steps of checkpoints that are never pruned.
    """
    networks, arrays, learner = workers.learner.call("save").result()
    digest = sha256(networks)
    state = {"settings": schema.as_tree(config), "steps": position.steps}
    state |= {"pretrained": position.pretrained, "weights_sha256": digest, **learner, **own_state}

    def files() -> Iterator[tuple[str, bytes]]:
        yield "state.json", json.dumps(state, indent=2).encode()
        yield "networks.safetensors", safetensors.numpy.save(networks)
        yield "learner.safetensors", safetensors.numpy.save(arrays)
        pending: deque[tuple[str, Future]] = deque()
        for name, shard, env_id, steps in _pieces(workers, config, position.steps):
            pending.append((name, shard.call("export", env_id, steps)))
            if len(pending) == _IN_FLIGHT:
                name, piece = pending.popleft()
                yield name, piece.result()
        yield from ((name, piece.result()) for name, piece in pending)

    path = folder / name_at(position.steps, position.pretrained)
    checkpoint.save(path, files(), keep=config.checkpoint.keep, spared=spared)
    return digest


def save_as_best(
    workers: Workers, config: RunConfig, directory: Path, own_state: dict[str, Any]
) -> Best:
    """Keep the learner's networks as the run's best. `own_state` has their `steps` and `score`."""
    version, networks = workers.learner.call("networks").result()
    state = {"settings": schema.as_tree(config), "version": version}
    return save_best(directory, networks, state | {"weights_sha256": sha256(networks)} | own_state)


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
    size = _PIECE_BYTES // workers.spec.frame_bytes
    lengths, kept = config.stream_lengths(steps), _kept(config, steps)
    for env_ids, shard in workers.shards.items():
        for env_id in env_ids:
            stop = int(lengths[env_id])
            for start in range(stop - kept[env_id], stop, size):
                name = f"replay-{env_id:04d}-{start:012d}.arrow"
                yield name, shard, env_id, range(start, min(start + size, stop))
