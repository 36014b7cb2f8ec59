"""What is known of a run while it runs. The training thread writes it, and others read."""

import hashlib
import os
import socket
import time
from collections import Counter, deque
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from rl_cluster.driver.loop import Finished
from rl_cluster.driver.run_directory import RunDirectory
from rl_cluster.driver.schedule import START, Position
from rl_cluster.runtimes.base import Worker
from rl_cluster.runtimes.stopwatch import Stopwatch
from rl_repr.config import RunConfig

_RATE_SECONDS = 60


class Report(BaseModel):
    """A run as `status` lists it.

    Attributes:
        start: Tells this `train` or `resume` from others of the same directory.
        steps_per_second: Over the last minute.
        score: The final one, else the latest evaluation's, else that of the latest training games.
    """

    id: str
    host: str
    directory: str
    pid: int | None = None
    start: str = ""
    recipe: str
    env: str
    seed: int
    status: str
    steps: int
    budget: int
    steps_per_second: float | None = None
    score: float | None = None
    restarts: int = 0
    heartbeat_age: float | None = None


class Seat(NamedTuple):
    """A worker, its machine, and for a shard its environments."""

    worker: Worker
    node: str
    env_ids: range | None


def run_id(directory: Path) -> str:
    """A short name that a run keeps when it resumes, and that its copy does not share."""
    place = socket.gethostname().encode() + os.fsencode(directory.resolve())
    return hashlib.sha256(place).hexdigest()[:8]


class Live:
    """`done` counts this process's work, so unlike `position` it never goes back."""

    def __init__(self, config: RunConfig, directory: RunDirectory, steps: int) -> None:
        self.config, self.directory = config, directory
        self.path, self.id = str(directory.path.resolve()), run_id(directory.path)
        self.driver = Stopwatch()
        self.seats: dict[str, Seat] = {}
        self.position = START._replace(steps=steps)
        self.done: Counter[str] = Counter()  # "steps", "updates", and each collector's steps
        self._start = f"{os.getpid()}-{time.time_ns()}"
        self._progressed = time.monotonic()
        self._recent = deque([(self._progressed, 0)], maxlen=_RATE_SECONDS + 1)

    def add(self, finished: Finished) -> None:
        done, now = self.done, time.monotonic()
        done["steps"] += finished.round.stop - finished.round.start
        done["updates"] += finished.round.updates
        for index, report in enumerate(finished.collected):
            done[f"collector {index}"] += report.steps
        if now - self._recent[-1][0] >= 1:
            self._recent.append((now, done["steps"]))

    def progressed(self, position: Position) -> None:
        """Evaluating counts too, though it leaves the position as it was."""
        self.position, self._progressed = position, time.monotonic()

    @property
    def progress_age(self) -> float:
        return time.monotonic() - self._progressed

    def report(self) -> Report:
        config, summary, latest = self.config, self.directory.summary, self.directory.metrics.latest
        running = summary["status"] == "running"
        return Report(
            id=self.id,
            host=socket.gethostname(),
            directory=os.fsencode(self.path).decode(errors="replace"),
            pid=os.getpid(),
            start=self._start,
            recipe=config.recipe,
            env=config.env.id,
            seed=config.seed,
            status=summary["status"],
            steps=self.position.steps,
            budget=config.steps,
            steps_per_second=self._rate() if running else None,
            score=latest.get("eval/mean", latest.get("train/score")),
            restarts=summary["restarts"],
        )

    def _rate(self) -> float:
        now, marks = time.monotonic(), list(self._recent)
        older = [mark for mark in marks if mark[0] <= now - _RATE_SECONDS]
        then, steps = older[-1] if older else marks[0]
        return (self.done["steps"] - steps) / (now - then)
