"""Steps a second of `ppo` on Ray, with the paper's settings, beside other programs.

    python benchmarks/ppo_speed.py [--game Breakout] [--rollouts 25] [--peer COMMAND ...]

A peer is a command whose last line of output is its own steps a second. Each program runs in turn,
`--repeats` times, since a machine's speed drifts. Start-up and the first rollout are left out.
With peers, exits 1 unless our median is at least twice the fastest peer's.
"""

import argparse
import json
import shlex
import subprocess
import sys
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import rl_cluster
from rl_repr.recipes import resolve

LEAST_RATIO = 2


def our_rate(game: str, rollouts: int) -> float:
    steps = (rollouts + 1) * resolve("ppo", settings={"env.id": game}).round_size
    with TemporaryDirectory() as out:
        run = rl_cluster.train("ppo", env=game, steps=steps, eval_episodes=1, out=out, quiet=True)
        lines = (run.directory / "metrics.jsonl").read_text().splitlines()
    first, *_, last, _evaluation = map(json.loads, lines)
    start, stop = (line["steps"] / line["steps_per_second"] for line in (first, last))
    return (last["steps"] - first["steps"]) / (stop - start)


def peer_rate(command: str) -> float:
    output = subprocess.run(shlex.split(command), check=True, stdout=subprocess.PIPE, text=True)
    return float(output.stdout.splitlines()[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="Breakout")
    parser.add_argument("--rollouts", type=int, default=25)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer", action="append", default=[], metavar="COMMAND")
    args = parser.parse_args()

    programs = {"rl-repr": partial(our_rate, args.game, args.rollouts)}
    programs |= {command: partial(peer_rate, command) for command in args.peer}
    rates: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(args.repeats):
        for name, measure in programs.items():
            rates[name].append(measure())
            print(f"{rates[name][-1]:8.1f} steps/s  {name}", flush=True)

    ours, *peers = map(median, rates.values())
    print(f"median: {ours:.1f} steps/s")
    if not peers:
        return 0
    print(f"{ours / max(peers):.2f} times the fastest peer's {max(peers):.1f}")
    return int(ours < LEAST_RATIO * max(peers))


if __name__ == "__main__":
    sys.exit(main())
