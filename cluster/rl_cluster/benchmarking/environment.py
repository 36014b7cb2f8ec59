"""Timing one group of environments and its policy, as a collector runs them."""

import time
from contextlib import closing
from typing import Any

import numpy as np

from rl_actors.actor import THREADS
from rl_cluster.benchmarking.timing import seconds_each
from rl_repr.agents.policy import Exploration, Player
from rl_repr.agents.registry import build_policy
from rl_repr.compute.hardware import use_threads
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.envs.group import EnvGroup


def measure(config: RunConfig, spec: EnvSpec, seconds: float) -> dict[str, Any]:
    """Act as at the end of every schedule. The weights never change, so encodings are reused."""
    use_threads(THREADS)
    policy, rows = build_policy(config, spec), config.envs_of(range(1))
    policy.version = 0
    player = Player(policy, len(rows), Exploration(np.random.default_rng(0), True, 2**62))
    acting: list[float] = []
    with closing(EnvGroup(config.env, rows)) as group:

        def play() -> None:
            start = time.perf_counter()
            actions, _ = player.act(group.stacks, group.first, group.masks)
            acting.append((time.perf_counter() - start) / len(rows))
            group.step_together(rows, actions)

        play()
        acting.clear()
        together = seconds_each(play, seconds) / len(rows)
    stepping = together - float(np.mean(acting))
    return {
        "steps_per_second": 1 / stepping,
        "frames_per_second": config.env.action_repeat / stepping,
        "acting_ms": 1e3 * (together - stepping),
        "collector_steps_per_second": 1 / together,
    }
