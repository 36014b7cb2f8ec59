"""Resident memory per transition, for a full shard and its priority index together.

    python benchmarks/replay_memory.py [--env Breakout|cartpole-swingup] [--capacity 100000]

A collector plays at random, and its chunks are stored over and over until replay has
wrapped. Exits 1 if a transition costs more than 7,300 bytes on Atari or 22,000 on DMControl; the
84×84 frames alone are 7,056 and 21,168.
"""

import argparse
import ctypes
import gc
import platform
import sys
from contextlib import closing
from dataclasses import replace
from itertools import cycle

import numpy as np
import psutil

from rl_actors import Collector
from rl_replay import PriorityIndex, Shard
from rl_repr.agents.registry import build_policy
from rl_repr.compute.seeding import stream
from rl_repr.compute.weights import snapshot
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec, inspect_env
from rl_repr.errors import ConfigError
from rl_repr.experience import Chunk, Weights
from rl_repr.recipes.resolution import resolve

MOST_BYTES = {"atari": 7300, "dmc": 22_000}
RECORDED_STEPS = 5000


def record(config: RunConfig, spec: EnvSpec) -> list[Chunk]:
    """The chunks of a run's first steps, as its collector sends them."""
    weights = Weights(0, snapshot(build_policy(config, spec)))
    with closing(Collector(config, spec, range(1))) as collector:
        return [collector.collect(weights, step + 1)[0][0] for step in range(RECORDED_STEPS)]


def resident_bytes() -> int:
    """Memory in use. Freed pages go back first, since replay could fill those unnoticed."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    return psutil.Process().memory_info().rss


def growth(config: RunConfig, spec: EnvSpec, chunks: list[Chunk]) -> int:
    """Bytes of resident memory that replay adds, once it is full and has wrapped by a quarter."""
    before = resident_bytes()
    shard = Shard(
        range(1), ring=config.ring_per_env, frame_shape=spec.frame_shape, clip=config.clip_spec
    )
    index = PriorityIndex(
        envs=1,
        capacity=config.capacity_per_env,
        clip_steps=config.clip_spec.steps,
        exponent=config.replay.priority_exponent,
        rng=stream(config.seed, "replay"),
    )
    for step, chunk in zip(range(config.ring_per_env * 5 // 4), cycle(chunks)):
        # Fresh frames, as in a run, so that any which replay holds on to are counted.
        openings = {place: frame.copy() for place, frame in chunk.openings.items()}
        shard.insert(
            [replace(chunk, first_step=step, frames=chunk.frames.copy(), openings=openings)]
        )
        index.advance(np.array([step + 1]))
    return resident_bytes() - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    # Random play loses Breakout quickly, and each new game costs one more frame.
    parser.add_argument("--env", "--game", default="Breakout")
    parser.add_argument("--capacity", type=int, default=100_000)
    arguments = parser.parse_args()
    settings = {"env.id": arguments.env, "replay.capacity": arguments.capacity}
    settings["steps"] = arguments.capacity  # replay holds no more than the budget
    at_random = {"replay.warmup_steps": RECORDED_STEPS}
    try:
        config = resolve("drq", settings=settings | at_random)
        spec = inspect_env(config.env)
    except ConfigError as error:
        parser.error(str(error))
    if (limit := MOST_BYTES.get(config.env.family)) is None:
        parser.error("Name an Atari game or a DMControl task.")

    chunks = record(config, spec)
    games = sum(len(chunk.openings) for chunk in chunks)
    total = growth(config, spec, chunks)
    each = total / config.replay.capacity
    print(f"{config.env.id}: {games} games begun in {RECORDED_STEPS:,} recorded steps")
    print(f"{config.replay.capacity:,} transitions: {total / 1e6:,.1f} MB resident")
    print(f"{each:,.0f} bytes per transition (limit {limit:,})")
    return int(each > limit)


if __name__ == "__main__":
    sys.exit(main())
