"""How long one checkpoint stalls a run, with 100,000 real Atari transitions in replay.

    python benchmarks/checkpoint_stall.py [--env MsPacman]

The networks are the `psrl` recipe's, and Adam has its moments. Exits 1 at 2 seconds or more.
"""

import argparse
import sys
import tempfile

import rl_cluster
from rl_repr.runs.checkpoint import load_newest


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--env", default="MsPacman")
    settings = {"steps_per_round": 100, "replay.warmup_steps": 99_990}  # played at random
    with tempfile.TemporaryDirectory() as out:
        run = rl_cluster.train(
            "psrl", env=parser.parse_args().env, out=out, envs=2, eval_episodes=1, settings=settings
        )
        size = sum(
            file.stat().st_size
            for file in load_newest(run.directory / "checkpoints").path.iterdir()
        )
    newest = run.summary["checkpoint"]
    print(
        f"{newest['steps']:,} transitions: {newest['seconds']:.2f} s, {size / 1e6:,.0f} MB on disk"
    )
    return int(newest["seconds"] >= 2)


if __name__ == "__main__":
    sys.exit(main())
