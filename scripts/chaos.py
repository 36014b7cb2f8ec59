"""Kill, freeze and signal a run's own processes, and check that its weights do not change.

    scripts/loopback-only python scripts/chaos.py [--faults 100] [--seed 0] [--runs NAME ...]

Each of the runs takes its share of the faults, and is started again by one and the same command,
under a new placement. It must end with the weights and the metrics of its undisturbed twin, and
leave no process behind. The seed fixes the faults and their order, though not the instant at which
each lands. Prints the totals as JSON.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

PATIENCE = 4
# Episodes are short and replay is small, so that runs cross many of the former and wrap the latter.
REPLAYED = (
    "steps_per_round=2 replay.warmup_steps=40 replay.capacity=200 agent.updates_per_step=0.25"
)
ATARI = "env.sticky_actions=0.25 env.max_episode_frames=400"
DMCONTROL = "env.max_episode_frames=200 env.render_quality=fast"
TEMPAL = "tempal steps_per_round=4 agent.epochs=1 tempal.random_steps=64"
RUNS = {
    "rainbow-atari": f"rainbow --env MsPacman {REPLAYED} {ATARI}",
    "sac-dmcontrol": f"drq --env cartpole-swingup {REPLAYED} {DMCONTROL}",
    "tempal-atari": f"{TEMPAL} --env Breakout {ATARI}",
    "tempal-dmcontrol": f"{TEMPAL} --env reacher-easy env.frame_size=36 {DMCONTROL}",
    "dreamerv3-atari": f"dreamerv3 --env Seaquest {REPLAYED} {ATARI}",
    "dreamerv3-dmcontrol": f"dreamerv3 --env finger-spin {REPLAYED} {DMCONTROL}",
}
HARMS = [
    *((role, harm) for role in ("collector", "learner", "driver") for harm in ("killed", "frozen")),
    *(("group", name) for name in ("SIGTERM", "SIGHUP", "SIGUSR1")),
]


class Fault(NamedTuple):
    role: str
    harm: str
    while_saving: bool


class Trial:
    """One run, and every process that it has had."""

    def __init__(self, name: str, folder: Path, rng: random.Random) -> None:
        self.folder, self.rng, self.seen = folder, rng, set[psutil.Process]()
        self.reached = 0
        self.command = f"train {RUNS[name]} --preset smoke --envs 2 --threads 1 --device cpu"
        self.command += f" --eval-episodes 1 envs_per_group=1 log_every=8 lag={rng.randrange(3)}"

    def launch(self, steps: int) -> None:
        placement = f"--collectors {self.rng.randint(1, 2)} --shards {self.rng.randint(1, 2)}"
        flags = f"--patience {PATIENCE} --checkpoint-every 24 --out run --resume"
        self.driver = self._start(f"--steps {steps} {placement} {flags}")

    def summary(self, run: str = "run") -> dict[str, Any]:
        with suppress(FileNotFoundError):
            return json.loads((self.folder / run / "summary.json").read_text())
        return {"steps": 0, "restarts": 0}

    def wait_until(self, condition: Callable[[], Any], what: str) -> None:
        deadline = time.monotonic() + 300
        while not condition():
            require(self.driver.poll() is None, f"the run ended before {what}")
            require(time.monotonic() < deadline, f"the run hangs before {what}")
            time.sleep(0.002)

    def send(self, fault: Fault, steps: int) -> bool:
        """Wait for new ground, strike, and see the run answer. True if it struck during a save."""
        goal = self.reached + self.rng.randrange(8, 32)
        self.wait_until(lambda: self.summary()["steps"] >= goal, "getting further")
        own = {process.pid: process for process in self.driver.children(recursive=True)}
        self.seen |= set(own.values())
        before, draft = self.summary(), self.folder / "run/checkpoints/.draft"
        roles = before["placement"]["roles"]
        pids = [x["pid"] for name, x in roles.items() if name.startswith(fault.role)]
        victim = self.rng.choice([own[pid] for pid in pids] or [self.driver])
        if fault.while_saving:
            self.wait_until(draft.exists, "saving")
        if fault.role == "group":  # as a scheduler does, whatever sessions the processes have made
            number = signal.Signals[fault.harm]
            os.killpg(self.driver.pid, number)
            for process in own.values():
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
        else:
            victim.suspend() if fault.harm == "frozen" else victim.kill()
        saving, self.reached = draft.exists(), self.summary()["steps"]

        if victim is not self.driver:
            self.wait_until(lambda: self.summary()["restarts"] > before["restarts"], "noticing")
            self.reached = max(self.reached, self.summary()["faults"][-1]["steps"])
        elif fault.harm == "frozen":
            time.sleep(1.5 * PATIENCE)
            victim.resume()
        else:
            status = self.driver.wait(300)
            if fault.role == "group":
                ended = self.summary()
                require(status == 128 + number, f"it exited with {status}")
                require(ended["checkpoint"]["steps"] == ended["steps"], "it did not save its step")
                self.reached = ended["steps"]
            self.check_no_process_is_left()
            self.launch(steps)
        return saving

    def finish(self, steps: int) -> None:
        while self.driver.poll() is None:
            with suppress(psutil.NoSuchProcess):
                self.seen |= set(self.driver.children(recursive=True))
            silent = time.time() - (self.folder / "run/summary.json").stat().st_mtime
            require(silent < 300, "it hangs")
            time.sleep(0.2)
        require(self.driver.returncode == 0, "it failed")
        self.check_no_process_is_left()
        self.driver = self._start(f"--steps {steps} --inline --out twin")
        require(self.driver.wait() == 0, "its twin failed")

        ours, twins = self.summary(), self.summary("twin")
        require(ours["updates"] > 0, "it has learnt nothing")
        for key in ("status", "steps", "updates", "weights_sha256", "score"):
            require(ours[key] == twins[key], f"its {key} is {ours[key]}, not {twins[key]}")
        require(self.metrics("run") == self.metrics("twin"), "its metrics differ from its twin's")

    def metrics(self, run: str) -> list[dict[str, float]]:
        lines = (self.folder / run / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) | {"steps_per_second": 0} for line in lines]

    def check_no_process_is_left(self) -> None:
        deadline = time.monotonic() + 30
        while left := self.living():
            require(time.monotonic() < deadline, f"processes are left: {left}")
            time.sleep(0.2)

    def living(self) -> list[psutil.Process]:
        found = []
        for process in self.seen | {self.driver}:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def _start(self, flags: str) -> psutil.Popen:
        with (self.folder / "log").open("a") as log:
            return psutil.Popen(
                [sys.executable, "-m", "rl_cluster", *self.command.split(), *flags.split()],
                cwd=self.folder,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # despite nohup
            )


def require(condition: Any, failure: str) -> None:
    if not condition:
        raise AssertionError(failure)


def plan(count: int, rng: random.Random) -> list[Fault]:
    """Every kind of fault comes once before any comes again."""
    faults: list[Fault] = []
    while len(faults) < count:
        kinds = rng.sample(HARMS, len(HARMS))
        faults += [Fault(*kind, while_saving=rng.random() < 0.5) for kind in kinds]
    return faults[:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    arguments = parser.parse_args()
    rng, totals = random.Random(arguments.seed), Counter[str]()
    faults = plan(arguments.faults, rng)
    for index, name in enumerate(arguments.runs):
        own = faults[index :: len(arguments.runs)]
        steps = 80 * (len(own) + 2)  # enough to last until the faults are sent
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(name, Path(folder), rng)
            trial.launch(steps)
            try:
                for fault in own:
                    print(f"{name}: {fault}", file=sys.stderr)
                    totals["while saving"] += trial.send(fault, steps)
                    totals.update(["faults", f"{fault.role} {fault.harm}"])
                trial.finish(steps)
            except AssertionError as failure:
                sys.exit(f"{(trial.folder / 'log').read_text()}\nFailed: {failure}.")
            finally:
                for process in trial.living():
                    process.kill()
            ended = trial.summary()
            totals.update(runs=1, restarts=ended["restarts"], resumes=len(ended["resumes"]))
    print(json.dumps(dict(sorted(totals.items()))))


if __name__ == "__main__":
    main()
