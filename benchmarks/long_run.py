"""Memory and speed over a run ten times as long as its replay, and the cost of checkpoints.

    scripts/loopback-only python benchmarks/long_run.py [--capacity 10000]

Memory is the proportional set size of all the run's processes, which counts the object store's
shared pages once. The first tenth after replay fills is compared with the last. Exits 1 if memory
grows by 5%, the rate falls by 20% (two tenths differ by about that on a shared machine), or
checkpoints at the default interval take 2% of the run.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil


def memory(driver: psutil.Process) -> int:
    return sum(one.memory_full_info().pss for one in (driver, *driver.children(recursive=True)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--capacity", type=int, default=10_000)
    capacity = parser.parse_args().capacity
    flags = f"--steps {10 * capacity} replay.capacity={capacity} --envs 4 --shards 2 --threads 1"
    flags += " lag=1 steps_per_round=4 agent.updates_per_step=0.0625 log_every=100"
    flags += " --eval-episodes 1 --collectors 1 --json"
    samples = []
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "rl_cluster", "train", "der", "--env", "Breakout"]
        driver = psutil.Popen([*command, *flags.split(), "--out", out], stdout=subprocess.PIPE)
        while driver.poll() is None:
            with suppress(OSError, psutil.Error):
                steps = json.loads(Path(out, "summary.json").read_text())["steps"]
                samples.append((steps, time.monotonic(), memory(driver)))
            time.sleep(1)
    summary = json.loads(driver.stdout.read())

    table, tenths = np.array(samples), []
    for tenth in range(1, 10):
        steps, seconds, used = table[table[:, 0] // capacity == tenth].T
        size, rate = np.median(used), np.ptp(steps) / np.ptp(seconds)
        tenths.append((size, rate))
        print(f"from step {tenth * capacity:,}: {size / 1e6:,.0f} MB, {rate:,.0f} steps/s")
    growth, speed = np.divide(tenths[-1], tenths[0]) - 1
    share = summary["checkpoint"]["total_seconds"] / np.ptp(table[:, 1])
    print(f"memory {growth:+.1%}, rate {speed:+.1%}, checkpoints {share:.2%} of the run")
    return int(growth >= 0.05 or speed <= -0.2 or share >= 0.02)


if __name__ == "__main__":
    sys.exit(main())
