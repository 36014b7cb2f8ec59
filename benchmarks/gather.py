"""Prioritised replay at a batch of 256, beside numpy's gather of as many frames. Prints JSON.

python benchmarks/gather.py [--capacity 100000]
"""

import argparse
import json

import numpy as np

import rl_cluster
from rl_cluster.benchmarking.timing import seconds_each
from rl_repr.recipes.resolution import resolve

BATCH = 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--capacity", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    capacity, seconds = arguments.capacity, arguments.seconds / 3
    settings = {"env.id": "Breakout", "replay.capacity": capacity, "agent.batch_size": BATCH}
    ours = rl_cluster.bench("psrl", parts=["replay"], seconds=2 * seconds, settings=settings)

    clip = resolve("psrl", settings=settings).clip_spec
    stack = np.arange(clip.history)
    offsets = np.concatenate([np.arange(clip.history + clip.future), clip.horizon + stack])
    frames, rng = np.ones((capacity, 84, 84), np.uint8), np.random.default_rng(0)

    def gather() -> np.ndarray:
        return frames.take(
            rng.integers(capacity - offsets.max(), size=(BATCH, 1)) + offsets, axis=0
        )

    print(json.dumps(ours["replay"] | {"gather_ms": 1e3 * seconds_each(gather, seconds)}))


if __name__ == "__main__":
    main()
