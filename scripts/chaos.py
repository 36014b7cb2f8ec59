"""Kill and freeze a run's own processes, and check that it still ends as it should.

    scripts/loopback-only python scripts/chaos.py [--faults 50] [--seed 0]

Rainbow, SAC and TempAl each have a local run, and share the faults. Each run must finish its exact
budget, by itself or through `resume`, with every step stored once and no process left. The seed
fixes the faults and their order, though not the instant at which each lands. Prints the totals as
JSON.
"""

import argparse
import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil

from rl_replay import snapshot
from rl_repr.runs.checkpoint import load_newest

PATIENCE = 6
ENVS, SIZE = 4, 36
REPLAYED = "steps_per_round=2 replay.warmup_steps=40 agent.updates_per_step=0.25"
# Each recipe's flags, its warm-up, and its steps for each update.
RECIPES = {
    "der": (f"--env chaos:Buttons-v0 {REPLAYED}", 40, 4),
    "drq": (f"--env chaos:Dials-v0 {REPLAYED} encoder.convolutions=compact", 40, 4),
    "tempal": (
        "--env chaos:Buttons-v0 envs_per_group=2 steps_per_round=2 agent.epochs=1 "
        "tempal.random_steps=120 tempal.rollouts=1000",  # so that replay keeps the whole run
        120,
        8,
    ),
}


class Stamped(gym.Env):
    """No two frames are alike: each shows its game's random name, and its step in that game."""

    observation_space = gym.spaces.Box(0, 255, (SIZE, SIZE), np.uint8)

    def __init__(self, actions: gym.Space) -> None:
        self.action_space = actions

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self._frame = np.zeros((SIZE, SIZE), np.uint8)
        self._frame[0, 1:9] = list(secrets.token_bytes(8))
        return self._frame.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        time.sleep(0.03 * Path("slow").exists())  # the run must last until its faults are sent
        self._frame[0, 0] += 1
        return self._frame.copy(), 1, self._frame[0, 0] == 23, False, {}


gym.register("Buttons-v0", Stamped, kwargs={"actions": gym.spaces.Discrete(3)})
gym.register("Dials-v0", Stamped, kwargs={"actions": gym.spaces.Box(-1, 1, (2,))})


class Fault(NamedTuple):
    role: str
    freeze: bool
    while_saving: bool


class Trial:
    """One run, and every process that it has had."""

    def __init__(self, recipe: str, steps: int, folder: Path, rng: random.Random) -> None:
        self.recipe, self.steps, self.folder, self.rng = recipe, steps, folder, rng
        self.seen: set[psutil.Process] = set()
        (folder / "slow").touch()
        flags = f"--steps {steps} --envs {ENVS} --checkpoint-every 40 --preset smoke --out run"
        flags += f" env.frame_size={SIZE} log_every=8 lag={rng.randrange(3)}"
        self.launch(f"train {recipe} {RECIPES[recipe][0]} {flags}")

    def launch(self, command: str) -> None:
        placement = f"--collectors {self.rng.randint(1, 2)} --shards {self.rng.randint(1, 2)}"
        arguments = f"{command} {placement} --threads 1 --device cpu --patience {PATIENCE}"
        path = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
        with (self.folder / "log").open("a") as log:
            self.driver = psutil.Popen(
                [sys.executable, "-m", "rl_cluster", *arguments.split()],
                cwd=self.folder,
                env=os.environ | {"PYTHONPATH": path},
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def summary(self) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            return json.loads((self.folder / "run/summary.json").read_text())
        return {"steps": 0, "restarts": 0}

    def wait_until(self, condition: Callable[[], Any], what: str) -> None:
        deadline = time.monotonic() + 300
        while not condition():
            require(self.driver.poll() is None, f"the run ended before {what}")
            require(time.monotonic() < deadline, f"the run hangs before {what}")
            time.sleep(0.001)

    def send(self, fault: Fault) -> bool:
        """Wait for new ground, strike, and see the run answer. True if it struck during a save."""
        before = self.summary()
        goal = before["steps"] + self.rng.randrange(8, 40)
        self.wait_until(lambda: self.summary()["steps"] >= goal, "getting further")
        own = {process.pid: process for process in self.driver.children(recursive=True)}
        self.seen |= set(own.values())
        roles = self.summary()["placement"]["roles"]
        alive = [own[found["pid"]] for name, found in roles.items() if name.startswith(fault.role)]
        victim = self.rng.choice(alive or [self.driver])

        draft = self.folder / "run/checkpoints/.draft"
        if fault.while_saving:
            self.wait_until(draft.exists, "saving")
        victim.suspend() if fault.freeze else victim.kill()
        saving = draft.exists()

        if victim is not self.driver:
            self.wait_until(lambda: self.summary()["restarts"] > before["restarts"], "noticing")
        elif fault.freeze:
            time.sleep(1.5 * PATIENCE)
            victim.resume()
        else:
            self.driver.wait()
            self.check_no_process_is_left()
            self.launch("resume run")
        return saving

    def finish(self) -> None:
        (self.folder / "slow").unlink()
        while self.driver.poll() is None:
            with suppress(psutil.NoSuchProcess):
                self.seen |= set(self.driver.children(recursive=True))
            require(
                time.time() - (self.folder / "run/summary.json").stat().st_mtime < 300, "it hangs"
            )
            time.sleep(0.2)
        require(self.driver.returncode == 0, "it failed")
        self.check_no_process_is_left()

        summary, saved = self.summary(), load_newest(self.folder / "run/checkpoints")
        _, warmup, period = RECIPES[self.recipe]
        owed = (self.steps - warmup) // period
        taken = [
            x
            for name, x in saved.arrays("learner").items()
            if name.endswith("/step") and name.split("/")[1] in ("agent", "critic")
        ]
        require(
            (summary["status"], summary["steps"]) == ("finished", self.steps),
            "it missed its budget",
        )
        require({summary["updates"], *map(int, taken)} == {owed}, "updates were lost or repeated")
        lines = (self.folder / "run/metrics.jsonl").read_text().splitlines()
        logged = [json.loads(line)["steps"] for line in lines if "weight_lag" in line]
        require(logged == list(range(8, self.steps + 1, 8)), "the metrics skip or repeat steps")

        chunks = [
            snapshot.decode(saved.read(name)) for name in saved.checksums if name.endswith(".arrow")
        ]
        require(
            [len(chunk.ages) for chunk in chunks] == [self.steps // ENVS] * ENVS,
            "steps are missing",
        )
        stamps = np.concatenate([chunk.frames[:, 0, 0, :9] for chunk in chunks])
        ages = np.concatenate([chunk.ages for chunk in chunks])
        require(len(np.unique(stamps, axis=0)) == self.steps, "a step was stored twice")
        same_game = (stamps[1:, 1:] == stamps[:-1, 1:]).all(axis=1)
        require(
            (same_game == (ages[1:] > 0)).all() and (stamps[:, 0] == ages + 1).all(),
            "an episode spans a restart",
        )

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


def require(condition: Any, failure: str) -> None:
    if not condition:
        raise AssertionError(failure)


def plan(count: int, rng: random.Random) -> list[Fault]:
    """Every role is killed and frozen before any kind of fault comes again."""
    faults: list[Fault] = []
    while len(faults) < count:
        kinds = list(product(("collector", "shard", "learner", "driver"), (False, True)))
        rng.shuffle(kinds)
        faults += [Fault(*kind, while_saving=rng.random() < 0.5) for kind in kinds]
    return faults[:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not 0 <= arguments.faults <= 60:
        parser.error("--faults must be 60 at most, or replay would not hold a whole run.")
    rng, totals = random.Random(arguments.seed), Counter[str]()
    faults = plan(arguments.faults, rng)
    for index, recipe in enumerate(RECIPES):
        own = faults[index :: len(RECIPES)]
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(recipe, 80 * (len(own) + 2), Path(folder), rng)
            try:
                for fault in own:
                    print(f"{recipe}: {fault}", file=sys.stderr)
                    totals["while saving"] += trial.send(fault)
                    totals.update(
                        ["faults", f"{fault.role} {'frozen' if fault.freeze else 'killed'}"]
                    )
                trial.finish()
            except AssertionError as failure:
                sys.exit(f"{(trial.folder / 'log').read_text()}\nFailed: {failure}.")
            finally:
                for process in trial.living():
                    process.kill()
            totals.update(
                runs=1,
                restarts=trial.summary()["restarts"],
                resumes=len(trial.summary()["resumes"]),
            )
    print(json.dumps(dict(sorted(totals.items()))))


if __name__ == "__main__":
    main()
