"""A run's evaluations. Each plays a snapshot of the networks, so training can go on meanwhile."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np

from rl_cluster.driver import evaluation, saving
from rl_cluster.driver.provenance import Provenance
from rl_cluster.driver.recorder import Recorder
from rl_cluster.driver.schedule import next_multiple
from rl_cluster.driver.workers import Workers
from rl_cluster.faults.errors import Fault
from rl_cluster.monitoring.display import Display
from rl_repr.config import RunConfig
from rl_repr.runs.checkpoint import Checkpoint, policy_weights

_SAVED_AS = "evaluation"


class _Snapshot(NamedTuple):
    totals: dict[str, int]
    pretrained: int
    version: int
    networks: dict[str, np.ndarray]


class _Abandoned(Exception):
    pass


class Evaluations:
    """One is under way at most. Later metrics wait for its line, so that steps only rise.

    A checkpoint keeps an unfinished one, so a resumed run evaluates the same steps.

    Args:
        beside: Whether they may run beside training.
        meanwhile: Is called often while the driver waits for one. It may raise.
    """

    def __init__(
        self,
        config: RunConfig,
        workers: Workers,
        recorder: Recorder,
        provenance: Provenance,
        meanwhile: Callable[[], None],
        *,
        beside: bool,
    ) -> None:
        self._config, self._workers, self._recorder = config, workers, recorder
        self._provenance, self._meanwhile, self._beside = provenance, meanwhile, beside
        self._metrics, self._thread = recorder.directory.metrics, ThreadPoolExecutor(1)
        self._snapshot: _Snapshot | None = None
        self._playing: Future[dict[str, Any]] | None = None
        self._abandoned = threading.Event()

    def due_at(self) -> int:
        """The step from which the next is due, or the end of the budget."""
        config, snapshot = self._config, self._snapshot
        newest = snapshot.totals["steps"] if snapshot else self._metrics.evaluated
        every = 0 if config.data else config.eval.every
        return min(next_multiple(newest, every), config.steps) if every else config.steps

    def begin(self) -> None:
        """Evaluate the learner's networks as they are now, once the one before has ended."""
        self.finish()
        self._launch(self._take_snapshot())

    def final(self) -> dict[str, Any]:
        """Like `begin`, but wait for the score."""
        self.finish()
        self._snapshot = snapshot = self._take_snapshot()
        return self._conclude(snapshot)

    def poll(self) -> None:
        """Record an evaluation that has ended, or start it again if its evaluator has failed."""
        if self._snapshot is None or self._playing is None or not self._playing.done():
            return
        if isinstance(fault := self._playing.exception(), Fault):
            self._playing = None
            self._workers.replace_evaluator(fault)
            self._launch(self._snapshot)
        else:
            self.finish()

    def finish(self) -> None:
        if (snapshot := self._snapshot) is not None:
            score = evaluation.describe(self._conclude(snapshot))
            self._recorder.display.say(f"score at step {snapshot.totals['steps']:,}: {score}")

    def abandon(self) -> None:
        """Drop the one under way, together with its evaluator, and write what waited for it."""
        if self._playing is not None:
            self._abandoned.set()
            self._workers.evaluator.kill()
            wait([self._playing])
            self._abandoned.clear()
        self._snapshot = self._playing = None
        self._metrics.release_for_now()

    def state(self) -> tuple[dict[str, Any], dict[str, dict[str, np.ndarray]]]:
        """What a checkpoint keeps of the one under way: an entry of its state, and arrays."""
        if self._snapshot is None:
            return {}, {}
        entry = self._snapshot._asdict() | {"lines": self._metrics.held or []}
        del entry["networks"]
        return {_SAVED_AS: entry}, {_SAVED_AS: self._snapshot.networks}

    def restore(self, saved: Checkpoint) -> None:
        """Start again the one that `state` saved, unless it has been logged since."""
        entry = dict(saved.state.get(_SAVED_AS, {}))
        if not entry:
            return
        steps = entry["totals"]["steps"]
        self._metrics.rewind_to(steps, entry["pretrained"], set_aside=False)
        self._metrics.held = entry.pop("lines")
        if self._metrics.evaluated == steps:
            self._metrics.release()
        else:
            self._launch(_Snapshot(**entry, networks=saved.arrays(_SAVED_AS)))

    def _take_snapshot(self) -> _Snapshot:
        counters = self._recorder.counters
        version, networks = self._workers.learner.call("networks").result()
        return _Snapshot(counters.totals(), counters.position.pretrained, version, networks)

    def _launch(self, snapshot: _Snapshot) -> None:
        self._snapshot, self._metrics.held = snapshot, self._metrics.held or []
        if self._beside:
            unseen = Display(quiet=True)
            self._playing = self._thread.submit(
                self._play, snapshot, unseen, self._end_if_abandoned
            )
        else:
            self.finish()

    def _conclude(self, snapshot: _Snapshot) -> dict[str, Any]:
        recorder, score = self._recorder, None
        with recorder.counters.clock_stopped():
            while score is None:
                try:
                    while self._playing and wait([self._playing], 0.1).not_done:
                        self._meanwhile()
                    played, self._playing = self._playing, None
                    display, meanwhile = recorder.display, self._meanwhile
                    score = played.result() if played else self._play(snapshot, display, meanwhile)
                except Fault as fault:
                    self._workers.replace_evaluator(fault)
            # This comes first, since an evaluation that has been logged is not repeated.
            self._keep_if_best(snapshot, score)
        self._snapshot = None
        recorder.add_evaluation(snapshot.totals, score)
        return score

    def _play(
        self, snapshot: _Snapshot, display: Display, meanwhile: Callable[[], None]
    ) -> dict[str, Any]:
        evaluator, steps = self._workers.evaluator, snapshot.totals["steps"]
        weights = policy_weights(snapshot.version, snapshot.networks)
        for _ in evaluation.play_episodes(evaluator, weights, steps, self._config, display):
            meanwhile()
        return evaluator.call("score").result()

    def _end_if_abandoned(self) -> None:
        if self._abandoned.is_set():
            raise _Abandoned

    def _keep_if_best(self, snapshot: _Snapshot, score: dict[str, Any]) -> None:
        config, recorder, best = self._config, self._recorder, self._recorder.summary.best
        is_best = config.eval.every > 0 if best is None else score["mean"] > best.score.mean
        if is_best:
            state = {"steps": snapshot.totals["steps"], "version": snapshot.version, "score": score}
            state |= self._provenance.state()
            path = recorder.directory.path
            recorder.summary.best = saving.save_as_best(config, path, snapshot.networks, state)
            recorder.write_summary()
