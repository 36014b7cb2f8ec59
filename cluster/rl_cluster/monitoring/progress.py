"""How far a run has come. The training thread writes this, and the monitor's threads read it."""

import os
import socket
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from rl_cluster.monitoring.run_status import RunStatus, path_text, run_id
from rl_cluster.runtimes.base import Worker
from rl_cluster.runtimes.stopwatch import Stopwatch
from rl_repr.config import RunConfig

_RATE_SECONDS = 60


class Recorded(NamedTuple):
    """The run's status and restarts as its summary has them, and each metric's latest value."""

    status: str
    restarts: int
    metrics: Mapping[str, float]


class WorkerInfo(NamedTuple):
    """A worker, the host that it runs on and, for a replay shard, the environments it stores."""

    worker: Worker
    host: str
    env_ids: range | None


class RunProgress:
    """The counters behind the heartbeat and the Prometheus metrics.

    Args:
        recorded: Returns what the run has recorded so far. Other threads call it.

    Attributes:
        steps: The step that the run has reached. A rollback lowers it.
        replay_from: The step before which replay holds nothing.
        done: The `steps` and `updates` that this process has made, and each collector's steps.
            No rollback lowers these.
        driver: Measures how long the driver works and waits.
    """

    def __init__(
        self, config: RunConfig, directory: Path, steps: int, recorded: Callable[[], Recorded]
    ) -> None:
        self.config, self.recorded = config, recorded
        self.directory, self.id = directory.resolve(), run_id(directory)
        self.steps, self.replay_from = steps, 0
        self.done: Counter[str] = Counter()
        self.driver = Stopwatch()
        self.workers: dict[str, WorkerInfo] = {}
        self._start = f"{os.getpid()}-{time.time_ns()}"
        self._progressed = time.monotonic()
        self._recent = deque([(self._progressed, 0)], maxlen=_RATE_SECONDS + 1)

    def add_worker(self, worker: Worker, host: str, env_ids: range | None) -> None:
        """Report on a new worker, in place of any earlier one of the same name."""
        # A new dict, because another thread may be iterating over the old one.
        self.workers = self.workers | {worker.name: WorkerInfo(worker, host, env_ids)}

    def add_round(self, *, steps: int, updates: int, collector_steps: Iterable[int]) -> None:
        """Count the work of one finished round."""
        self.done.update(steps=steps, updates=updates)
        self.done.update({f"collector {index}": n for index, n in enumerate(collector_steps)})
        if (now := time.monotonic()) - self._recent[-1][0] >= 1:
            self._recent.append((now, self.done["steps"]))

    def reached(self, steps: int, replay_from: int) -> None:
        """Note that the run is advancing. Pretraining and evaluation call this too."""
        self.steps, self.replay_from, self._progressed = steps, replay_from, time.monotonic()

    @property
    def seconds_since_progress(self) -> float:
        return time.monotonic() - self._progressed

    def status(self) -> RunStatus:
        config, (status, restarts, metrics) = self.config, self.recorded()
        return RunStatus(
            id=self.id,
            host=socket.gethostname(),
            directory=path_text(self.directory),
            pid=os.getpid(),
            start=self._start,
            recipe=config.recipe,
            env=config.env.id,
            seed=config.seed,
            status=status,
            steps=self.steps,
            budget=config.steps,
            steps_per_second=self._rate() if status == "running" else None,
            score=metrics.get("eval/mean", metrics.get("train/score")),
            restarts=restarts,
        )

    def _rate(self) -> float:
        now, marks = time.monotonic(), list(self._recent)
        older = [mark for mark in marks if mark[0] <= now - _RATE_SECONDS]
        then, steps = older[-1] if older else marks[0]
        return (self.done["steps"] - steps) / (now - then)
