"""Recording what happens in a run: in its summary and metrics, for the monitor, and on screen."""

import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from rl_actors.collector import Collected
from rl_cluster.driver.callbacks import Callbacks
from rl_cluster.driver.counters import Counters
from rl_cluster.driver.schedule import Position, Round, Slice
from rl_cluster.faults.errors import Fault
from rl_cluster.faults.supervision import cause
from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.progress import Recorded, RunProgress
from rl_cluster.runtimes.base import Worker
from rl_learner.learner import Trained
from rl_repr.config import RunConfig
from rl_repr.runs.checkpoint import Checkpoint, name_at, newest_first
from rl_repr.runs.directory import RunDirectory
from rl_repr.runs.metrics import info_metrics
from rl_repr.runs.summary import NewestCheckpoint, Restart, Role, Summary


class Recorder:
    """The record of one `train` or `resume`. It is told what happens, and decides nothing."""

    def __init__(
        self,
        config: RunConfig,
        directory: RunDirectory,
        summary: Summary,
        saved: Checkpoint | None,
        display: Display,
        callbacks: Callbacks,
    ) -> None:
        self.directory, self.summary, self.display = directory, summary, display
        self.counters, self.callbacks = Counters(config, saved), callbacks
        self.progress = RunProgress(config, directory.path, self.position.steps, self._recorded)
        self._config, self._noticed = config, set[str]()
        self.write_summary()

    @property
    def position(self) -> Position:
        return self.counters.position

    def write_summary(self) -> None:
        summary = self.summary
        summary.steps, summary.frames, summary.updates = self.counters.totals().values()
        summary.steps_per_second = self.counters.steps_per_second or summary.steps_per_second
        self.directory.write_summary(summary)

    def note_progress(self) -> None:
        """Tell the monitor that the run is advancing."""
        self.progress.reached(self.position.steps, self.position.replay_from)

    def add_workers(
        self, workers: Iterable[Worker], roles: dict[str, Role], env_ids: Mapping[str, range]
    ) -> None:
        self.summary.placement.roles |= roles
        self.write_summary()
        for worker in workers:
            self.progress.add_worker(worker, roles[worker.name].host, env_ids.get(worker.name))

    def add_round(self, round_: Round, collected: list[Collected], trained: Trained | None) -> None:
        if count := sum(report.unrepeated for report in collected):
            env = self._config.env.id
            cause = (
                f"{count} environment(s) of {env} did not repeat under the same seed and actions"
            )
            self.add_new_games(cause, round_.start)
        self.counters.add_round(round_, collected, trained)
        self.progress.add_round(
            steps=round_.stop - round_.start,
            updates=round_.updates,
            collector_steps=[report.steps for report in collected],
        )
        self.note_progress()
        if round_.stop == self._config.steps or round_.passes_multiple_of(self._config.log_every):
            self.directory.metrics.add(line := self.counters.take_line())
            self.write_summary()
            self._call_back("on_log", self.position, metrics=line)

    def add_slice(self, one: Slice, trained: Trained) -> None:
        line = self.counters.add_slice(one.updates, trained)
        self.note_progress()
        self.directory.metrics.add(line)
        if one.done == one.phase.updates and (warning := one.phase.warning(line)):
            self.display.warn(warning)
            self.summary.warning = warning
            self.write_summary()
        self._call_back("on_log", self.position, metrics=line)

    def add_evaluation(self, totals: Mapping[str, int], score: Mapping[str, Any]) -> None:
        """`totals` are those of the step whose weights were played."""
        scores = {f"eval/{name}": score[name] for name in ("mean", "std", "capped")}
        scores |= info_metrics("eval", score.get("info", {}))
        metrics = self.directory.metrics
        metrics.release(None if metrics.evaluated == totals["steps"] else {**totals, **scores})
        self._call_back("on_evaluation", self.position._replace(steps=totals["steps"]), score=score)

    def add_checkpoint(self, position: Position, weights_sha256: str, seconds: float) -> None:
        total = self.summary.checkpoint.total_seconds + seconds
        newest = NewestCheckpoint(steps=position.steps, seconds=seconds, total_seconds=total)
        self.summary.checkpoint, self.summary.weights_sha256 = newest, weights_sha256
        self.write_summary()
        name = name_at(position.steps, position.pretrained)
        self._call_back("on_checkpoint", position, checkpoint=self.directory.checkpoints / name)

    def add_notice(self, text: str) -> bool:
        """Warn once, however many learners report the same thing. Returns whether it was new."""
        if text in self._noticed:
            return False
        self._noticed.add(text)
        self.display.warn(text)
        self.summary.notices = list(dict.fromkeys([*self.summary.notices, text]))
        self.write_summary()
        return True

    def add_new_games(self, cause: str, steps: int) -> None:
        self.add_notice(
            f"{cause}, so new episodes began at step {steps:,}. From there on, the weights differ "
            "from those of an unbroken run."
        )

    def add_replacement(self, fault: Fault) -> None:
        self._add_restart(fault, self.counters, "A new one takes over.")

    def add_rollback(self, fault: Fault, saved: Checkpoint | None) -> None:
        reached, self.counters = self.counters, Counters(self._config, saved)
        self._add_restart(fault, reached, f"Going back to step {self.position.steps:,}.")

    def add_early_end(self, status: str) -> None:
        """Record that the run stopped or failed, and say how to resume it."""
        self.summary.status = status
        with suppress(OSError):  # on a full disk, the first error says more
            self.write_summary()
        if saved := newest_first(self.directory.checkpoints):
            self.display.say(
                f"The run {status}. Its newest checkpoint is {saved[0].name}. "
                f"Go on with: rl-repr resume {_quoted(self.directory.name)}"
            )

    def _add_restart(self, fault: Fault, reached: Counters, remedy: str) -> None:
        restart = Restart(
            worker=fault.worker,
            cause=cause(fault.error),
            steps=reached.position.steps,
            steps_lost=reached.position.steps - self.position.steps,
            updates_lost=reached.updates - self.counters.updates,
        )
        self.summary.faults += [restart]
        self.summary.restarts += 1
        self.write_summary()
        why = restart.cause.rstrip(".")
        self.display.warn(f"The {fault.worker} failed at step {restart.steps:,}. {why}. {remedy}")

    def _call_back(self, name: str, position: Position, **details: Any) -> None:
        with self.counters.clock_stopped():
            self.callbacks.call(name, self.directory.path, position, **details)

    def _recorded(self) -> Recorded:
        return Recorded(self.summary.status, self.summary.restarts, self.directory.metrics.latest)


def _quoted(path: str) -> str:
    """The path as this system's shell needs it."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join([path])
