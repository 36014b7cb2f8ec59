"""Starting a run's roles."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rl_actors import Collector, Evaluator
from rl_cluster.placement import Plan
from rl_cluster.runtimes.base import Runtime, Worker
from rl_learner import Learner
from rl_replay import PriorityIndex, Shard, ShardedReplay, Streams
from rl_repr.agents.ppo.config import PPOConfig
from rl_repr.config import Config
from rl_repr.envs import EnvSpec
from rl_repr.seeding import stream

_START_UP_SECONDS = 300


@dataclass(frozen=True)
class Team:
    """The workers of one run. Collectors and shards are keyed by their environments."""

    collectors: dict[range, Worker]
    shards: dict[range, Worker]
    learner: Worker
    evaluator: Worker

    def hardware(self) -> dict[str, Any]:
        """Each role's device and threads, as it reports them. Waits for every role to start."""
        roles = {"learner": self.learner, "evaluator": self.evaluator}
        roles |= {f"collector {i}": worker for i, worker in enumerate(self.collectors.values())}
        calls = {name: worker.call("hardware") for name, worker in roles.items()}
        found = {}
        for name, call in calls.items():
            try:
                found[name] = call.result(_START_UP_SECONDS)
            except TimeoutError:
                raise TimeoutError(
                    f"The {name} did not start within {_START_UP_SECONDS} s. "
                    "Check that the cluster has room for it, with `ray status`."
                ) from None
        return found

    def close(self) -> None:
        """Close every environment."""
        for call in [actor.call("close") for actor in (*self.collectors.values(), self.evaluator)]:
            call.result()


def start_team(
    runtime: Runtime,
    config: Config,
    spec: EnvSpec,
    plan: Plan,
    inherited: Mapping[str, np.ndarray] | None = None,
) -> Team:
    """Start every role. `inherited` is the learner's argument."""
    layout = {
        "ring": config.ring_per_env,
        "frame_shape": spec.frame_shape,
        "frame_dtype": spec.frame_dtype,
    }
    shards = {
        env_ids: runtime.spawn("shard", Shard, env_ids, clip=config.clip_spec, **layout)
        for env_ids in plan.shard_envs
    }
    hardware = {"device": plan.placement.device, "threads": plan.placement.threads}
    make_replay = partial(_make_replay, config, shards)
    learner = runtime.spawn(
        "learner", Learner, config, spec, make_replay, inherited=inherited, **hardware
    )
    collectors = {
        config.envs_of(ids): runtime.spawn("collector", Collector, config, spec, ids)
        for ids in plan.collector_groups
    }
    return Team(collectors, shards, learner, runtime.spawn("evaluator", Evaluator, config, spec))


def _make_replay(config: Config, shards: Mapping[range, Worker]) -> ShardedReplay | Streams:
    calls = {env_ids: shard.call for env_ids, shard in shards.items()}
    if isinstance(config.agent, PPOConfig):
        return Streams(calls, stream(config.seed, "pairs"))
    index = PriorityIndex(
        envs=config.envs,
        capacity=config.capacity_per_env,
        clip_steps=config.clip_spec.steps,
        exponent=config.replay.priority_exponent,
        rng=stream(config.seed, "replay"),
    )
    return ShardedReplay(index, calls)
