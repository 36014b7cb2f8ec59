"""Following one team from where it starts: metrics, evaluations, checkpoints and progress."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from rl_cluster.api.evaluation import describe, play_games
from rl_cluster.driver import saving
from rl_cluster.driver.finishes import finished_at
from rl_cluster.driver.loop import Finished, Pretrained, run_rounds
from rl_cluster.driver.provenance import Provenance
from rl_cluster.driver.run_directory import RunDirectory
from rl_cluster.driver.schedule import Position
from rl_cluster.driver.tally import Tally
from rl_cluster.driver.team import Team
from rl_cluster.faults.errors import Fault
from rl_cluster.faults.interruption import StopRequest
from rl_cluster.faults.supervision import Supervisor
from rl_cluster.monitoring.display import Bar, Display
from rl_cluster.monitoring.progress import RunProgress
from rl_cluster.runtimes.base import Worker
from rl_repr.config import RunConfig
from rl_repr.digits import score_text


@dataclass(frozen=True)
class Surroundings:
    """What outlasts a team.

    Attributes:
        replace: Takes a fault and a function that replaces its worker; calls that, or raises.
        notice: Takes what the learner has to tell the user.
    """

    config: RunConfig
    directory: RunDirectory
    display: Display
    stop: StopRequest
    supervisor: Supervisor
    progress: RunProgress
    provenance: Provenance
    replace: Callable[[Fault, Callable[[], Worker]], None]
    notice: Callable[[str], None]


class Trainer:
    """Runs the loop from `start`, and keeps the run directory and the display current."""

    def __init__(self, run: Surroundings, team: Team, start: Position, tally: Tally) -> None:
        self._run, self._config, self._team, self._tally = run, run.config, team, tally
        self._position = self._saved = start
        self._timetable = saving.Timetable(run.config, start.steps)
        self._score_note = ""

    def run(self) -> dict[str, Any]:
        """Train to the budget, and return the final score. A stop request saves and leaves."""
        self._at_rest()
        self._train()
        return self._evaluate() | {"checkpoint": "final", "steps": self._tally.steps}

    def save(self) -> None:
        began, run = time.monotonic(), self._run
        state = self._tally.state() | run.provenance.state()
        folder, spared = run.directory.checkpoints, finished_at(run.directory.summary)
        digest = saving.save(self._team, self._config, folder, self._position, state, spared)
        seconds = time.monotonic() - began
        self._saved = self._position
        self._timetable.saved(self._position.steps, seconds)
        spent = run.directory.summary.get("checkpoint", {}).get("total_seconds", 0) + seconds
        newest = {"steps": self._position.steps, "seconds": seconds, "total_seconds": spent}
        self._summarise(weights_sha256=digest, checkpoint=newest)

    def _train(self) -> None:
        config, display, pretraining_bar = self._config, self._run.display, None
        events = run_rounds(
            config, self._team, self._position, pause_at=self._wants_rest, mend=self._mend
        )
        with (
            display.bar("train", config.steps, "steps", self._tally.steps) as bar,
            ExitStack() as pretraining,
        ):
            for event in events:
                for text in event.trained.notices if event.trained else ():
                    self._run.notice(text)
                if isinstance(event, Finished):
                    self._record_round(event, bar)
                    continue
                phase, updates, done = event.slice
                pretraining_bar = pretraining_bar or pretraining.enter_context(
                    display.bar(phase.name, phase.updates, "updates", done - updates)
                )
                self._record_slice(event, pretraining_bar)
                if done == phase.updates:
                    pretraining_bar = None
                    pretraining.close()
                    bar.forget_rate()

    def _record_round(self, finished: Finished, bar: Bar) -> None:
        config, tally = self._config, self._tally
        tally.add(finished)
        self._run.progress.add_round(
            steps=finished.round.stop - finished.round.start,
            updates=finished.round.updates,
            collector_steps=[report.steps for report in finished.collected],
        )
        self._advance(steps=tally.steps)
        if tally.steps == config.steps or finished.round.passes_multiple_of(config.log_every):
            line = tally.take_line()
            self._run.directory.metrics.add(line)
            self._summarise()
            if "train/score" in line:
                self._score_note = f"score {score_text(line['train/score'])}"
        bar.show(tally.steps, self._score_note)
        if finished.settled:
            self._at_rest()

    def _record_slice(self, pretrained: Pretrained, bar: Bar) -> None:
        (phase, _, done), line = pretrained.slice, self._tally.add_slice(pretrained)
        self._advance(pretrained=pretrained.done)
        self._run.directory.metrics.add(line)
        bar.show(done, f"loss {line['pretraining/loss']:.2f}" if "pretraining/loss" in line else "")
        if done == phase.updates and (warning := phase.warning(line)):
            self._run.display.warn(warning)
            self._summarise(warning=warning)
        self._at_rest(pretraining=True)

    def _advance(self, **reached: int) -> None:
        self._position = self._position._replace(**reached)
        self._run.supervisor.reached(self._position.steps, self._position.pretrained)
        self._run.progress.reached(self._position.steps, self._position.replay_from)

    def _wants_rest(self, steps: int) -> bool:
        return bool(self._run.stop) or self._timetable.due(steps) or self._owes_evaluation(steps)

    def _owes_evaluation(self, steps: int) -> bool:
        every, evaluated = self._config.eval.every, self._run.directory.metrics.evaluated
        return every > 0 and steps // every > evaluated // every and steps < self._config.steps

    def _at_rest(self, *, pretraining: bool = False) -> None:
        """Nothing is under way. Save first, so that an interrupted evaluation loses nothing."""
        steps = self._position.steps
        if self._timetable.due(steps, pretraining=pretraining) or self._position.ends(self._config):
            self._save_if_new()
        self._leave_if_asked()
        if self._owes_evaluation(steps):
            self._run.display.say(f"score at step {steps:,}: {describe(self._evaluate())}")

    def _save_if_new(self) -> None:
        if self._position != self._saved:
            self.save()

    def _leave_if_asked(self) -> None:
        if self._run.stop:
            self._save_if_new()
            self._run.stop.leave()

    def _between_games(self) -> None:
        self._run.progress.reached(self._position.steps, self._position.replay_from)
        self._leave_if_asked()

    def _evaluate(self) -> dict[str, Any]:
        run, team, score = self._run, self._team, None
        weights = team.learner.call("weights").result()
        with self._tally.clock_stopped():
            while score is None:
                try:
                    score = play_games(
                        team.evaluator, weights, self._config, run.display, self._between_games
                    )
                except Fault as fault:
                    if fault.role != "evaluator":
                        raise
                    run.replace(fault, team.replace_evaluator)
        if run.directory.metrics.evaluated != self._tally.steps:
            scores = {f"eval/{name}": score[name] for name in ("mean", "std", "capped")}
            run.directory.metrics.add(self._tally.counters() | scores)
        return score

    def _mend(self, fault: Fault, env_ids: range, steps: int) -> None:
        self._run.replace(fault, lambda: self._team.replace_collector(env_ids, steps))

    def _summarise(self, **entries: Any) -> None:
        if self._tally.steps_per_second is not None:
            entries["steps_per_second"] = self._tally.steps_per_second
        self._run.directory.summarise(**entries, **self._tally.counters())
