"""Building the learner. This runs in its process, because the driver cannot see its hardware."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from rl_cluster.runtimes.base import Callee
from rl_learner import Learner
from rl_learner.team import Team
from rl_replay import PriorityIndex, ShardedReplay, WindowedStreams
from rl_replay.dataset_buffer import DatasetBuffer
from rl_repr.compute import hardware
from rl_repr.compute.choices import Device
from rl_repr.compute.devices import pick_device
from rl_repr.compute.seeding import stream
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.errors import ConfigError
from rl_repr.recipes.on_a_dataset import dataset_of


def make_learner(
    config: RunConfig,
    spec: EnvSpec,
    shards: Mapping[range, Callee],
    precision: str | None,
    device: Device,
    threads: int | None,
    *,
    lends: bool,
    team: Team | None = None,
) -> Learner:
    # On a cluster each learner sees only its own GPU, and on one machine all see them all.
    if team and device == "cuda":
        torch.cuda.set_device(team.rank % torch.cuda.device_count())
    config = with_precision(config, precision, device)
    replay = partial(make_replay, config, {ids: shard.call for ids, shard in shards.items()})
    source = partial(_stream_dataset, config) if config.data else replay
    return Learner(config, spec, source, device=device, threads=threads, lends=lends, team=team)


def _stream_dataset(config: RunConfig) -> DatasetBuffer:
    return DatasetBuffer(config, dataset_of(config))


def with_precision(config: RunConfig, precision: str | None, device: Device) -> RunConfig:
    """Hold the settings to the precision that the run has trained in, if this machine has it."""
    if precision is None:
        return config
    found = pick_device(device)
    bf16 = hardware.has_bf16(found)  # on a GPU, TF32 came with it
    if not {"bf16": bf16, "tf32": bf16 and found.type == "cuda"}.get(precision, True):
        raise ConfigError(
            f"The run trains in {precision}, which this {found.type} device lacks. Resume it on "
            "hardware like its own, or go on here with `rl-repr resume --precision fp32`."
        )
    return config.model_copy(update={"precision": precision})


def make_replay(
    config: RunConfig, calls: Mapping[range, Callable[..., Any]]
) -> ShardedReplay | WindowedStreams:
    """What the learner reads from, given each shard's `call` by its environments."""
    if config.agent.sampling != "clips":
        return WindowedStreams(calls, stream(config.seed, "pairs"))
    index = PriorityIndex(
        envs=config.envs,
        capacity=config.capacity_per_env,
        clip_steps=config.clip_spec.steps,
        exponent=config.replay.priority_exponent,
        rng=stream(config.seed, "replay"),
    )
    return ShardedReplay(index, calls)
