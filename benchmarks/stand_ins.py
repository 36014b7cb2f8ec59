"""How many of PPO's steps the driver and replay can carry, when nothing else costs any time.

    scripts/loopback-only python benchmarks/stand_ins.py [--collectors 16] [--address local]

Collectors hand in stored Atari frames and play nothing. The learner reads each rollout and
publishes weights of the real size, but makes no update. Everything between them is the real thing.
"""

import argparse
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from rl_actors.collector import Collected
from rl_cluster.benchmarking.end_to_end import warm_loop
from rl_cluster.benchmarking.synthetic import SyntheticReplay
from rl_cluster.driver import workers
from rl_cluster.driver.learner_setup import make_replay
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import make_plan
from rl_cluster.runtimes.base import Callee
from rl_learner.learner import Trained
from rl_repr.agents.registry import build_policy
from rl_repr.compute.machine import keep_freed_memory
from rl_repr.compute.weights import snapshot
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec, inspect_env
from rl_repr.experience import Chunk, Weights
from rl_repr.recipes.resolution import resolve


class StandIn:
    def hardware(self) -> dict[str, str]:
        return {"device": "cpu"}

    def close(self) -> None:
        pass


class Collector(StandIn):
    def __init__(self, config: RunConfig, spec: EnvSpec, groups: range, *_: int, **__: Any) -> None:
        self._config, self._envs = config, config.envs_of(groups)
        chunk = SyntheticReplay(config.model_copy(update={"envs": 1}), spec).chunk
        # Shared frames would be sent only once.
        self._chunks = [replace(chunk, env_id=i, frames=chunk.frames.copy()) for i in self._envs]

    def collect(self, weights: Weights, steps: int, *_: Any) -> tuple[list[Chunk], Collected, dict]:
        length = self._config.steps_per_round
        first = steps // self._config.envs - length
        chunks = [replace(one, first_step=first, version=weights.version) for one in self._chunks]
        return chunks, Collected(weights.version, length * len(chunks), []), {}


class Learner(StandIn):
    def __init__(
        self, config: RunConfig, spec: EnvSpec, shards: Mapping[range, Callee], *_: Any, **__: Any
    ) -> None:
        keep_freed_memory()
        self._config, self._weights = config, Weights(0, snapshot(build_policy(config, spec)))
        self._replay: Any = make_replay(config, {ids: one.call for ids, one in shards.items()})

    def weights(self) -> Weights:
        return self._weights

    def train(self, steps: int, *_: Any) -> tuple[Weights, Trained]:
        config, stop = self._config, steps // self._config.envs
        self._replay.rollout(range(stop - config.steps_per_round, stop), config.env.frame_stack)
        self._weights = replace(self._weights, version=self._weights.version + 1)
        return self._weights, Trained(self._weights.version, {}, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--collectors", type=int, default=16)
    parser.add_argument("--address")
    parser.add_argument("--seconds", type=float, default=20)
    given = parser.parse_args()
    settings = {"env.id": "Seaquest", "envs": 4 * given.collectors, "steps": 10**10}
    config = resolve("ppo", settings=settings)
    spec = inspect_env(config.env)
    plan = make_plan(config, spec, Placement(collectors=given.collectors, address=given.address))
    with (
        patch.multiple(workers, Collector=Collector, make_learner=Learner),
        warm_loop(config, spec, plan) as loop,
    ):
        rates = loop.rates(given.seconds)
    print(
        json.dumps({key: rates[key] for key in ("steps_per_second", "round_ms", "driver_cpu_ms")})
    )


if __name__ == "__main__":
    main()
