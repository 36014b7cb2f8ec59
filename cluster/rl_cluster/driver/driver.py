"""Training from a checkpoint, or from nothing, to the end of the budget."""

import time
from contextlib import suppress
from itertools import groupby
from typing import Any

from rl_cluster.driver import bottleneck, evaluation, saving
from rl_cluster.driver.announcement import announcement
from rl_cluster.driver.callbacks import StoppedByCallback
from rl_cluster.driver.loop import Loop
from rl_cluster.driver.provenance import Provenance
from rl_cluster.driver.recorder import Recorder
from rl_cluster.driver.schedule import rounds
from rl_cluster.driver.workers import Workers
from rl_cluster.faults.errors import Fault
from rl_cluster.faults.interruption import StopRequest
from rl_cluster.faults.supervision import Supervisor, cause
from rl_cluster.monitoring.display import Bar
from rl_cluster.placement.plan import Plan
from rl_cluster.runtimes.base import Runtime
from rl_learner.learner import Trained
from rl_repr.agents.inheritance import Inheritance
from rl_repr.config import RunConfig
from rl_repr.digits import score_text
from rl_repr.envs import EnvSpec
from rl_repr.experience import sha256
from rl_repr.runs.best import recover_best
from rl_repr.runs.checkpoint import Checkpoint
from rl_repr.runs.summary import Score


class Driver:
    """Runs the loop, and decides when to save, evaluate and stop."""

    def __init__(
        self,
        config: RunConfig,
        spec: EnvSpec,
        plan: Plan,
        provenance: Provenance,
        recorder: Recorder,
        stop: StopRequest,
        inherited: Inheritance | None,
    ) -> None:
        self._config, self._spec, self._plan, self._provenance = config, spec, plan, provenance
        self._recorder, self._display, self._stop = recorder, recorder.display, stop
        self._inherited, self._announced = inherited, False

    def run(self, runtime: Runtime, saved: Checkpoint | None) -> None:
        """Train to the budget and record how the run ended.

        A signal or a callback's error saves and raises. A callback's `stop` saves and returns.
        """
        recorder, summary = self._recorder, self._recorder.summary
        recovery = recorder, Supervisor(self._stop), self._provenance
        try:
            summary.best = recover_best(recorder.directory.path, self._display.warn)
            self._workers = Workers(runtime, self._config, self._spec, self._plan, *recovery)
            score = self._train_despite_faults(saved)
        except StoppedByCallback:
            recorder.add_early_end("stopped")
            self._close()
            return
        except (KeyboardInterrupt, SystemExit):
            recorder.add_early_end("stopped")
            raise
        except Exception as error:
            summary.error = cause(error)
            recorder.add_early_end("failed")
            raise
        device = summary.placement.roles["learner"].device
        found = bottleneck.bottleneck(self._meter.shares(), self._config, self._plan, device)
        summary.score = Score.model_validate(
            score | {"checkpoint": "final", "steps": summary.steps}
        )
        summary.status, summary.bottleneck = "finished", found
        recorder.write_summary()
        self._display.say(bottleneck.describe(found))
        self._close()

    def _close(self) -> None:
        with suppress(Fault):  # the run is safe by now
            self._workers.close()

    def _train_despite_faults(self, saved: Checkpoint | None) -> dict[str, Any]:
        while True:
            try:
                self._start(saved)
                self._train()
                score = self._evaluate()
                if (ending := self._ending()) is not None:
                    raise ending
                return score
            except Fault as fault:
                saved = self._workers.roll_back(fault)

    def _start(self, saved: Checkpoint | None) -> None:
        """Bring new workers to the checkpoint's state, or save their initial one."""
        config, recorder, workers = self._config, self._recorder, self._workers
        workers.wait_until_started()
        recorder.summary.renderer = self._provenance.renderer
        recorder.write_summary()
        if not self._announced:
            self._announced = True
            for line in announcement(config, self._spec, self._plan, recorder.summary):
                self._display.say(line)
            self._display.say(f"  writing to {recorder.directory.path}")
        if self._plan.device_warning:
            recorder.add_notice(self._plan.device_warning)

        if saved is not None:
            saving.restore(workers, config, saved)
        self._saved_at = start = recorder.position
        if start.replay_from:
            self._display.warn(
                "Replay was not saved (replay.saved is false). The restored policy plays "
                f"{config.warmup_steps:,} steps to refill it before learning goes on."
            )
        recorder.directory.metrics.rewind_to(start.steps, start.pretrained)
        recorder.note_progress()
        self._timer = saving.SaveTimer(config, start.steps)
        if saved is None:
            self._load_initial_weights()
            self._save()
        recorder.counters.start_clock()
        inline = self._plan.placement.inline
        self._meter = bottleneck.Meter(workers, recorder.progress.driver, inline=inline)

    def _load_initial_weights(self) -> None:
        learner, summary = self._workers.learner, self._recorder.summary
        if self._inherited is not None:
            learner.call("inherit", self._inherited.arrays).result()
            summary.init = self._inherited.source
        if weights := self._config.agent.initial_weights(self._config, self._spec):
            learner.call("inherit", weights).result()
            summary.reused_encoder_sha256 = sha256(weights)

    def _train(self) -> None:
        config, recorder, start = self._config, self._recorder, self._recorder.position
        self._save_stop_or_evaluate()
        with self._display.bar("train", config.steps, "steps", start.steps) as bar:
            loop = Loop(config, self._workers, start)
            self._pretrain(loop, bar)
            for round_ in rounds(config, start):
                loop.begin(round_)
                for done in loop.finish(pause=self._needs_pause(round_.stop)):
                    self._show_notices(done.trained)
                    recorder.add_round(done.round, done.collected, done.trained)
                    score = recorder.directory.metrics.latest.get("train/score")
                    bar.show(done.round.stop, "" if score is None else f"score {score_text(score)}")
                    if done.settled:
                        self._save_stop_or_evaluate()
                self._pretrain(loop, bar)

    def _pretrain(self, loop: Loop, training_bar: Bar) -> None:
        for phase, group in groupby(loop.slices_due(), key=lambda one: one.phase):
            slices = list(group)
            made = slices[0].done - slices[0].updates
            with self._display.bar(phase.name, phase.updates, "updates", made) as bar:
                for one in slices:
                    trained = loop.pretrain(one)
                    self._show_notices(trained)
                    self._recorder.add_slice(one, trained)
                    loss = self._recorder.directory.metrics.latest.get("pretraining/loss")
                    bar.show(one.done, "" if loss is None else f"loss {loss:.2f}")
                    self._save_stop_or_evaluate(pretraining=True)
            training_bar.forget_rate()

    def _show_notices(self, trained: Trained | None) -> None:
        for text in trained.notices if trained else ():
            if self._recorder.add_notice(text):
                self._workers.describe(self._workers.learner)  # it may have left its fast path

    def _needs_pause(self, steps: int) -> bool:
        stopping = bool(self._stop) or self._ending() is not None
        return stopping or self._timer.due(steps) or self._evaluation_due(steps)

    def _ending(self) -> BaseException | None:
        """What the callbacks want the run to end with."""
        return self._recorder.callbacks.ending(finishing=self._recorder.position.ends(self._config))

    def _evaluation_due(self, steps: int) -> bool:
        every, evaluated = self._config.eval.every, self._recorder.directory.metrics.evaluated
        return every > 0 and steps // every > evaluated // every and steps < self._config.steps

    def _save_stop_or_evaluate(self, *, pretraining: bool = False) -> None:
        """Do whatever is due while no round is under way."""
        position = self._recorder.position
        # Saving comes first, so that an interrupted evaluation loses nothing.
        due = self._timer.due(position.steps, pretraining=pretraining) or position.ends(
            self._config
        )
        if due and position != self._saved_at:
            self._save()
        self._stop_if_asked()
        if self._evaluation_due(position.steps):
            score = evaluation.describe(self._evaluate())
            self._display.say(f"score at step {position.steps:,}: {score}")
            self._stop_if_asked()

    def _stop_if_asked(self) -> None:
        if not self._stop and self._ending() is None:
            return
        if self._recorder.position != self._saved_at:
            self._save()
        if not self._stop and (ending := self._ending()) is not None:
            raise ending
        self._stop.leave()

    def _save(self) -> None:
        began, recorder, position = time.monotonic(), self._recorder, self._recorder.position
        state = recorder.counters.state() | self._provenance.state()
        folder, spared = recorder.directory.checkpoints, recorder.summary.finished_steps
        digest = saving.save(self._workers, self._config, folder, position, state, spared)
        seconds = time.monotonic() - began
        self._saved_at = position
        self._timer.saved(position.steps, seconds)
        recorder.add_checkpoint(digest, seconds)

    def _evaluate(self) -> dict[str, Any]:
        config, recorder, workers, score = self._config, self._recorder, self._workers, None
        weights, steps = workers.learner.call("weights").result(), recorder.position.steps
        with recorder.counters.clock_stopped():
            while score is None:
                evaluator = workers.evaluator
                try:
                    for _ in evaluation.play_episodes(
                        evaluator, weights, steps, config, self._display
                    ):
                        recorder.note_progress()
                        self._stop_if_asked()
                    score = evaluator.call("score").result()
                except Fault as fault:
                    if fault.role != "evaluator":
                        raise
                    workers.replace_evaluator(fault)
            # This comes first, since an evaluation that has been logged is not repeated.
            self._keep_if_best(score)
        recorder.add_evaluation(score)
        return score

    def _keep_if_best(self, score: dict[str, Any]) -> None:
        config, recorder, best = self._config, self._recorder, self._recorder.summary.best
        is_best = config.eval.every > 0 if best is None else score["mean"] > best.score.mean
        if is_best:
            state = {"steps": recorder.position.steps, "score": score} | self._provenance.state()
            path = recorder.directory.path
            recorder.summary.best = saving.save_as_best(self._workers, config, path, state)
            recorder.write_summary()
