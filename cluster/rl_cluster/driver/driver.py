"""Training from a checkpoint, or from nothing, to the end of the budget."""

from contextlib import ExitStack, suppress
from dataclasses import asdict
from itertools import groupby
from typing import Any

from rl_cluster.driver import bottleneck, saving
from rl_cluster.driver.announcement import announcement
from rl_cluster.driver.callbacks import StoppedByCallback
from rl_cluster.driver.checkpoints import Checkpoints
from rl_cluster.driver.evaluations import Evaluations
from rl_cluster.driver.loop import Stretch
from rl_cluster.driver.provenance import Provenance
from rl_cluster.driver.recorder import Recorder
from rl_cluster.driver.schedule import next_multiple, pretraining_slices
from rl_cluster.driver.workers import Workers
from rl_cluster.faults.errors import Fault
from rl_cluster.faults.interruption import StopRequest
from rl_cluster.faults.supervision import Supervisor, cause
from rl_cluster.monitoring.display import Bar
from rl_cluster.placement.plan import Plan
from rl_cluster.runtimes.base import Callee, Runtime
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
        summary.status = "finished"
        if score is not None:
            final = score | {"checkpoint": "final", "steps": summary.steps}
            summary.score, shares = Score.model_validate(final), self._meter.shares()
            device = summary.placement.roles["learner"].device
            summary.bottleneck = bottleneck.bottleneck(shares, self._config, self._plan, device)
        recorder.write_summary()
        if summary.bottleneck:
            self._display.say(bottleneck.describe(summary.bottleneck))
        self._close()

    def _close(self) -> None:
        with suppress(Fault):  # the run is safe by now
            self._workers.close()

    def _train_despite_faults(self, saved: Checkpoint | None) -> dict[str, Any] | None:
        """Return the final score, unless the run pretrains on a dataset."""
        parts = self._config, self._workers, self._recorder
        # A callback may stop the run at its own step, so training must not have gone further.
        beside = not (self._plan.placement.inline or self._recorder.callbacks.given)
        self._checkpoints = Checkpoints(*parts, beside=beside)
        self._evaluations = Evaluations(
            *parts, self._provenance, self._while_evaluating, beside=beside
        )
        while True:
            try:
                with ExitStack() as cleanup:
                    cleanup.callback(self._checkpoints.finish)
                    cleanup.callback(self._evaluations.abandon)
                    self._start(saved)
                    self._train()
                    score = None if self._config.data else self._evaluations.final()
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
            self._display.say(f"  writing to {recorder.directory.name}")
        if self._plan.device_warning:
            recorder.add_notice(self._plan.device_warning)

        if saved is not None:
            saving.restore(workers, config, saved)
        start = recorder.position
        if start.replay_from:
            self._display.warn(
                "Replay was not saved (replay.saved is false). The restored policy plays "
                f"{config.warmup_steps:,} steps to refill it before learning goes on."
            )
        recorder.directory.metrics.rewind_to(start.steps, start.pretrained)
        recorder.note_progress()
        self._checkpoints.start_from(saved)
        if saved is None:
            self._load_initial_weights()
        self._loop = workers.start_loop(start, saving.saved_play(saved) if saved else None)
        if saved is None:
            self._save()
        else:
            self._evaluations.restore(saved)
        recorder.directory.metrics.notify()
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
        config, recorder, workers, loop = self._config, self._recorder, self._workers, self._loop
        self._save_stop_or_evaluate()
        name = "pretrain" if config.data else "train"
        with self._display.bar(name, config.steps, config.unit, recorder.position.steps) as bar:
            self._pretrain(loop, bar)
            while recorder.position.steps < config.steps:
                stretch: Stretch = loop.call("play", self._next_line(), self._next_pause()).result()
                for done in stretch.finished:
                    self._show_notices(done.trained)
                    recorder.add_round(*done)
                bar.show(recorder.position.steps, self._note())
                self._poll()
                if stretch.fault is not None:
                    workers.replace_collector(stretch.fault, stretch.steps)
                elif stretch.settled:
                    self._save_stop_or_evaluate()
                    self._pretrain(loop, bar)

    def _pretrain(self, loop: Callee, training_bar: Bar) -> None:
        due = pretraining_slices(self._config, self._recorder.position)
        for phase, group in groupby(due, key=lambda one: one.phase):
            slices = list(group)
            made = slices[0].done - slices[0].updates
            with self._display.bar(phase.name, phase.updates, "updates", made) as bar:
                for one in slices:
                    trained = loop.call("pretrain", one).result()
                    self._show_notices(trained)
                    self._recorder.add_slice(one, trained)
                    bar.show(one.done, _loss_note(trained))
                    self._poll()
                    self._save_stop_or_evaluate(pretraining=True)
            training_bar.forget_rate()

    def _note(self) -> str:
        latest = self._recorder.directory.metrics.latest
        if self._config.data:
            losses = [
                x for key, x in latest.items() if key == "loss/total" or key.endswith("/loss")
            ]
            return f"loss {losses[-1]:.3g}" if losses else ""
        return f"score {score_text(latest['train/score'])}" if "train/score" in latest else ""

    def _show_notices(self, trained: Trained | None) -> None:
        for text in trained.notices if trained else ():
            if self._recorder.add_notice(text):
                self._workers.describe(self._workers.learner)  # it may have left its fast path

    def _next_line(self) -> int:
        """The next step that must be recorded on time: to be logged, or to start the clock."""
        steps, _, replay_from = self._recorder.position
        logged = next_multiple(steps, self._config.log_every)
        warm = replay_from + self._config.warmup_steps
        return min(logged, warm) if steps < warm else logged

    def _next_pause(self) -> int:
        if self._stop or self._ending() is not None:
            return 0
        return min(self._checkpoints.due_at(), self._evaluations.due_at())

    def _ending(self) -> BaseException | None:
        """What the callbacks want the run to end with."""
        return self._recorder.callbacks.ending(finishing=self._recorder.position.ends(self._config))

    def _poll(self) -> None:
        self._checkpoints.poll()
        self._evaluations.poll()

    def _save_stop_or_evaluate(self, *, pretraining: bool = False) -> None:
        """Do whatever is due while no round is under way."""
        config, position = self._config, self._recorder.position
        # Saving comes first, so that an interrupted evaluation loses nothing.
        due = position.steps >= self._checkpoints.due_at(pretraining=pretraining)
        if (due or position.ends(config)) and position != self._checkpoints.saved_at:
            self._save()
        self._stop_if_asked()
        if self._evaluations.due_at() <= position.steps < config.steps:
            self._evaluations.begin()
            self._stop_if_asked()

    def _while_evaluating(self) -> None:
        self._recorder.note_progress()
        self._checkpoints.poll()
        self._stop_if_asked()

    def _stop_if_asked(self) -> None:
        if not self._stop and self._ending() is None:
            return
        if self._recorder.position != self._checkpoints.saved_at:
            self._save()
        self._checkpoints.finish()
        if not self._stop and (ending := self._ending()) is not None:
            raise ending
        self._stop.leave()

    def _save(self) -> None:
        state, arrays = self._evaluations.state()
        entry, files = saving.play_files(self._config, self._loop.call("state").result())
        if self._config.data:  # its environment may not be installed, to be asked
            state["spec"] = asdict(self._spec)
        self._checkpoints.save(state | entry | self._provenance.state(), arrays | files)


def _loss_note(trained: Trained) -> str:
    name = next(
        (x for x in ("pretraining/loss", "pretraining/loss/total") if x in trained.sums), ""
    )
    return name and f"loss {trained.sums[name] / trained.counts[name]:.2f}"
