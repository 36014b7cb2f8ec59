"""The seconds from starting `rl-repr train` until it has logged its first step.

python benchmarks/first_step.py RECIPE ENV
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe")
    parser.add_argument("env")
    given, _ = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "rl_cluster", "train", given.recipe, "--env", given.env]
        settings = ["log_every=1", "steps_per_round=1", "agent.batch_size=8"]  # a short first round
        began, metrics = time.monotonic(), Path(out, "metrics.jsonl")
        with subprocess.Popen([*command, "--out", out, *settings]) as run:
            while not (metrics.exists() and metrics.stat().st_size):
                if run.poll() is not None:
                    sys.exit("The run ended before its first step.")
                time.sleep(0.05)
            seconds = time.monotonic() - began
            run.terminate()
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main()
