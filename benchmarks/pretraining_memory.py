"""The peak memory of pretraining on a dataset, and on one that is ten times larger.

python benchmarks/pretraining_memory.py --env Pong --steps 10000
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import rl_cluster

# A tiny update, so that the learner's own memory hides nothing. Each reads 128 new steps.
TINY = ["tempal", "tempal.pairs=8", "agent.batch_size=128", "--inline", "--threads", "1"]


def peak_bytes(data: Path, updates: int) -> int:
    command = [sys.executable, "-m", "rl_cluster", "pretrain", *TINY, "--data", str(data)]
    command += ["--updates", str(updates), "--out", f"{data}-run"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("The pretraining failed.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Pong")
    parser.add_argument("--steps", type=int, default=10_000)
    flags = parser.parse_args()
    with TemporaryDirectory() as folder:
        for steps in (flags.steps, 10 * flags.steps):
            rl_cluster.collect(env=flags.env, steps=steps, out=(data := Path(folder, str(steps))))
            # Both runs make as many updates as it takes to read the larger dataset whole.
            peak = peak_bytes(data, updates=10 * flags.steps // 128 + 1)
            print(json.dumps({"steps": steps, "peak_megabytes": round(peak / 1e6)}), flush=True)
