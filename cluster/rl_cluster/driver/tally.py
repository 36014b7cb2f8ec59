"""From rounds' reports to a run's counters and lines of metrics."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from rl_cluster.driver.loop import Finished, Pretrained
from rl_cluster.driver.schedule import Position
from rl_learner.checkpoint import Checkpoint
from rl_repr.config import RunConfig
from rl_repr.envs.group import Game


class Tally:
    """Totals for the run, and a window that each line of metrics empties.

    Attributes:
        steps_per_second: Since the warm-up and pretraining, evaluation excluded; None until then.
    """

    _weight_lag: int
    _games: list[Game]

    def __init__(self, config: RunConfig, saved: Checkpoint | None = None) -> None:
        self._config = config
        self.steps = self.updates = self.version = 0
        self.steps_per_second: float | None = None
        self._open_window()
        if saved is not None:
            state, window = saved.state, saved.state["window"]
            self.steps, self.updates, self.version = (
                state["steps"],
                state["updates"],
                state["version"],
            )
            self._games = [Game(*game) for game in window["games"]]
            self._sums |= window["sums"]
            self._counts.update(window["counts"])
            self._weight_lag = window["weight_lag"]

    def state(self) -> dict[str, Any]:
        """What a checkpoint needs beside the steps and the version."""
        window = {"games": self._games, "sums": self._sums, "counts": self._counts}
        return {"updates": self.updates, "window": window | {"weight_lag": self._weight_lag}}

    def start_clock(self, start: Position) -> None:
        self._timed_since, self._untimed_steps = time.perf_counter(), self.steps
        self._warm_at = start.replay_from + self._config.warmup_steps

    def add(self, finished: Finished) -> None:
        self.steps = finished.round.stop
        self.updates += finished.round.updates
        for report in finished.collected:
            self._games += report.games
            self._weight_lag = max(self._weight_lag, self.version - report.version)
        if finished.trained is not None:
            self.version = finished.trained.version
            for name, total in finished.trained.sums.items():
                self._sums[name] += total
            self._counts.update(finished.trained.counts)

        now = time.perf_counter()
        if self.steps <= self._warm_at:
            self._timed_since, self._untimed_steps = now, self.steps
        else:
            timed_steps = self.steps - self._untimed_steps
            self.steps_per_second = timed_steps / (now - self._timed_since)

    def add_slice(self, pretrained: Pretrained) -> dict[str, float]:
        """Take in a slice of pretraining, and return its own line of metrics."""
        trained = pretrained.trained
        self.version = trained.version
        self._timed_since = time.perf_counter()
        means = {name: total / trained.counts[name] for name, total in trained.sums.items()}
        return {**self.counters(), "pretraining/updates": pretrained.done, **means}

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._timed_since += time.perf_counter() - start

    def counters(self) -> dict[str, int]:
        """The three meanings of "step"."""
        frames = self.steps * self._config.env.action_repeat
        return {"steps": self.steps, "frames": frames, "updates": self.updates}

    def take_line(self) -> dict[str, float]:
        """The window's metrics. What did not happen in it is absent, never zero."""
        line: dict[str, float] = {**self.counters(), "weight_lag": self._weight_lag}
        if self.steps_per_second is not None:
            line["steps_per_second"] = self.steps_per_second
        if self._games:
            line["train/games"] = len(self._games)
            line["train/score"] = fmean(game.score for game in self._games)
            line["train/game_steps"] = fmean(game.steps for game in self._games)
        line |= {name: total / self._counts[name] for name, total in self._sums.items()}
        self._open_window()
        return line

    def _open_window(self) -> None:
        self._games = []
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()
        self._weight_lag = 0
