"""How long one checkpoint stalls a run, with a million Atari transitions in replay.

    python benchmarks/checkpoint_stall.py [--env MsPacman] [--capacity 1000000]

The networks are the `psrl` recipe's, and Adam has its moments. The checkpoint that is timed comes
10,000 steps after the one before. Exits 1 at a second or more.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import rl_cluster
from rl_actors import Collector
from rl_cluster.driver import workers
from rl_repr.runs.checkpoint import newest_first

NEW_STEPS, ROUND = 10_000, 1000


class Repeating(Collector):
    """Plays `NEW_STEPS` real steps, and hands those in again and again, to save ten minutes."""

    recorded: tuple[Any, ...] = ()

    def collect(self, weights: Any, steps: int, *start: Any) -> Any:
        if steps <= NEW_STEPS:
            self.recorded += (super().collect(weights, steps, *start),)
        (chunk,), *rest = self.recorded[(steps - 1) % NEW_STEPS // ROUND]
        return [replace(chunk, first_step=steps - ROUND)], *rest


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--env", default="MsPacman")
    parser.add_argument("--capacity", type=int, default=1_000_000)
    given = parser.parse_args()
    settings = {"replay.capacity": given.capacity, "replay.warmup_steps": given.capacity}
    settings |= {"steps": given.capacity + NEW_STEPS, "checkpoint.every": given.capacity}
    settings |= {"steps_per_round": ROUND, "agent.updates_per_step": 1 / ROUND, "eval.episodes": 1}
    with tempfile.TemporaryDirectory() as out, patch.object(workers, "Collector", Repeating):
        run = rl_cluster.train("psrl", env=given.env, out=out, settings=settings)
        newest, before, *_ = (
            {file.stat().st_ino: file.stat().st_size for file in path.iterdir()}
            for path in newest_first(run.directory / "checkpoints")
        )
    written = sum(size for inode, size in newest.items() if inode not in before)
    seconds, total = (run.summary["checkpoint"][key] for key in ("seconds", "total_seconds"))
    print(
        f"{given.capacity:,} transitions: {seconds:.2f} s, writing {written / 1e6:,.0f} of "
        f"{sum(newest.values()) / 1e6:,.0f} MB. The first time took {total - seconds:.1f} s."
    )
    return int(seconds >= 1)


if __name__ == "__main__":
    sys.exit(main())
