"""Every speed target, each as a ratio of figures that are taken back to back on this machine.

    pip install stable-baselines3 opencv-python-headless
    scripts/loopback-only python benchmarks/speed.py [GROUP ...] [--turns 3] [--seconds 20]

Each figure is the median of its turns, and each turn has a process of its own. Exits 1 if a target
is missed. The groups are peers, runtime, learner, replay, driver and, where there is one, gpu.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch

import rl_cluster

HERE = Path(__file__).resolve().parent
EAGER = "learner.compile=false learner.cuda_graph=false precision=fp32"
CONTROL = "psrl --env cartpole-swingup"
# Stable-Baselines3's DQN in `peers.py` makes an update at every step, too.
DQN = "dqn agent.updates_per_step=1 steps_per_round=1"


class Target(NamedTuple):
    name: str
    figure: float
    least: float = 0
    most: float = float("inf")

    @property
    def met(self) -> bool:
        return self.least <= self.figure <= self.most

    def __str__(self) -> str:
        bound = f"at least {self.least:,g}" if self.least else f"at most {self.most:,g}"
        return f"{'met' if self.met else 'MISSED':<7}{self.name}: {self.figure:,.2f} ({bound})"


class Runner(NamedTuple):
    turns: int
    seconds: float

    def medians(self, *jobs: str) -> list[dict[str, float]]:
        """A job is `bench`'s part and arguments, or a script of this directory and its own."""
        turns = [[self._run(*job.split()) for job in jobs] for _ in range(self.turns)]
        return [
            {name: median(turn[name] for turn in job) for name in job[0]}
            for job in zip(*turns, strict=True)
        ]

    def _run(self, first: str, *rest: str) -> dict[str, float]:
        script = first.endswith(".py")
        program = (
            [HERE / first] if script else ["-m", "rl_cluster", "bench", "--json", "--part", first]
        )
        command = [sys.executable, *program, *rest, "--seconds", str(self.seconds)]
        done = subprocess.run(command, cwd=HERE.parent, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        found: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
        found = found if script else found[first.replace("-", "_")]
        found |= found.get("bottleneck", {}).get("shares", {})
        figures = {name: value for name, value in found.items() if isinstance(value, int | float)}
        shown = ", ".join(f"{name} {value:,.2f}" for name, value in figures.items())
        print(f"  {first} {' '.join(rest)}: {shown}", *found.get("notices", []), flush=True)
        return figures


def peers(run: Runner) -> Iterator[Target]:
    def rates(*jobs: str) -> list[float]:
        return [one["steps_per_second"] for one in run.medians(*jobs)]

    ours = "end-to-end {} --env Seaquest".format
    ppo, *others = rates(ours("ppo"), "peers.py sb3-ppo", "peers.py rllib-ppo")
    yield Target("ppo over the faster peer", ppo / max(others), 2.5)
    dqn, peer, drq = rates(ours(DQN), "peers.py sb3-dqn", ours("drq"))
    yield Target("dqn over sb3-dqn", dqn / peer, 2)
    yield Target("drq over sb3-dqn", drq / peer, 1.3)
    task = "--env cartpole-swingup"
    sac, peer = rates(f"end-to-end sac {task}", f"peers.py sb3-sac {task}")
    yield Target("sac over sb3-sac", sac / peer, 2)


def runtime(run: Runner) -> Iterator[Target]:
    """Continuous recipes get a toy and small batches, so that any overhead stands out."""
    tasks = {"discrete": "Seaquest", "continuous": "Reach agent.batch_size=16"}
    for recipe, about in rl_cluster.recipes().items():
        kinds = [kind for kind in tasks if kind in about]
        assert kinds, about
        for kind in kinds[:1] if recipe in ("ppo", "tempal") else kinds:
            task = "Pendulum-v1" if recipe == "sac-state" else tasks[kind]
            (found,) = run._replace(turns=1).medians(f"runtimes.py {recipe} {task}")
            yield Target(f"{recipe} ({kind}) over inline", found["share_of_inline"], 0.95)
    for job in ("psrl Seaquest", "psrl cartpole-swingup", "ppo Seaquest"):
        (found,) = run.medians(f"first_step.py {job}")
        yield Target(f"seconds to the first step of {job}", found["seconds"], most=10)

    first_run = "end-to-end examples/first_run.yaml"
    (quiet,) = run.medians(first_run)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            (busy,) = run.medians(first_run)
        finally:
            rival.kill()
    yield Target("make run's slowing on a busy core", busy["round_ms"] / quiet["round_ms"], most=2)


def learner(run: Runner) -> Iterator[Target]:
    job = "learner {} --device cpu precision=fp32".format
    atari, control = run.medians(job("psrl"), job(f"{CONTROL} agent.batch_size=128"))
    yield Target("psrl on Atari, share of matmul", atari["share_of_matmul"], 0.55)
    yield Target("psrl on DMControl, share of matmul", control["share_of_matmul"], 0.45)
    for recipe in ("bbf", "bbf-psrl", "sr-spr", "drqv2 --env cartpole-swingup"):
        (found,) = run._replace(turns=1).medians(f"learner {recipe} --device cpu")
        yield Target(f"{recipe.split()[0]}, share of matmul", found["share_of_matmul"], 0.5)
    (large,) = run._replace(turns=1).medians(job(f"{CONTROL} agent.batch_size=512"))
    yield Target("psrl on DMControl, GB at batch 512", large["peak_bytes"] / 1e9, most=12)


def replay(run: Runner) -> Iterator[Target]:
    small, large = run.medians(*(f"gather.py --capacity {size}" for size in (100_000, 1_000_000)))
    yield Target("inserts a second", small["inserts_per_second"], 100_000)
    yield Target("a batch over a bare gather", small["batch_ms"] / small["gather_ms"], most=3)
    yield Target("a batch at 1M over 100k", large["batch_ms"] / small["batch_ms"], most=1.5)


def driver(run: Runner) -> Iterator[Target]:
    jobs = ["--collectors 16", *(f"--collectors {n} --address local" for n in (16, 32))]
    for job, found in zip(jobs, run.medians(*(f"stand_ins.py {job}" for job in jobs)), strict=True):
        yield Target(f"steps a second with stand-ins, {job}", found["steps_per_second"], 50_000)


def gpu(run: Runner) -> Iterator[Target]:
    """The bounds are an H100's, with the default settings."""
    jobs = (f"psrl {EAGER}", "psrl", f"{CONTROL} agent.batch_size=512", f"ppo {EAGER}", "ppo")
    found = run.medians(*(f"learner {job} --device cuda" for job in jobs))
    eager, psrl, control, eager_ppo, ppo = (one["update_ms"] for one in found)
    yield Target("psrl's speed over eager", eager / psrl, 4)
    yield Target("psrl on Atari, ms", psrl, most=3)
    yield Target("psrl on DMControl, ms", control, most=20)
    yield Target("ppo's speed over eager", eager_ppo / ppo, 2)


def main() -> int:
    usable = [peers, runtime, learner, replay, driver, *[gpu] * torch.cuda.is_available()]
    groups = {group.__name__: group for group in usable}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    if arguments.turns < 1 or not set(arguments.groups) <= groups.keys():
        parser.error(f"Ask for one turn or more, of some of {', '.join(groups)}.")
    run = Runner(arguments.turns, arguments.seconds)
    targets = [target for name in arguments.groups or groups for target in groups[name](run)]
    print(*targets, sep="\n")
    return int(not all(target.met for target in targets))


if __name__ == "__main__":
    sys.exit(main())
