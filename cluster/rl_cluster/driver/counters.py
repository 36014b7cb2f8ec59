"""A run's totals, and the sums behind its next line of metrics."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from rl_actors.collector import Collected
from rl_cluster.driver.schedule import START, Position, Round
from rl_learner.learner import Trained
from rl_repr.config import RunConfig
from rl_repr.envs.group import Game, mean_info
from rl_repr.runs.checkpoint import Checkpoint
from rl_repr.runs.metrics import info_metrics


class Counters:
    """Counts from a checkpoint, or from zero. Each line of metrics empties the window of sums.

    Attributes:
        steps_per_second: The rate since the warm-up and pretraining, or None until then.
    """

    def __init__(self, config: RunConfig, saved: Checkpoint | None) -> None:
        self._config = config
        self.position, self.updates, self._version = START, 0, 0
        self.steps_per_second: float | None = None
        self._timed_since = time.perf_counter()
        self._open_window()
        if saved is not None:
            state, window = saved.state, saved.state["window"]
            replay_from = 0 if config.replay.saved else state["steps"]
            self.position = Position(state["steps"], state["pretrained"], replay_from)
            self.updates, self._version = state["updates"], state["version"]
            self._games += [Game(*game) for game in window["games"]]
            self._sums.update(window["sums"])
            self._counts.update(window["counts"])
            self._weight_lag: int = window["weight_lag"]

    def state(self) -> dict[str, Any]:
        """What a checkpoint needs beside the position and the weights' version."""
        games = [game._replace(info=dict(game.info)) for game in self._games]
        window = {"games": games, "sums": self._sums, "counts": self._counts}
        return {"updates": self.updates, "window": window | {"weight_lag": self._weight_lag}}

    def start_clock(self) -> None:
        self._timed_since, self._untimed_steps = time.perf_counter(), self.position.steps
        self._warm_at = self.position.replay_from + self._config.warmup_steps

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._timed_since += time.perf_counter() - start

    def add_round(self, round_: Round, collected: list[Collected], trained: Trained | None) -> None:
        self.position = self.position._replace(steps=round_.stop)
        self.updates += round_.updates
        for report in collected:
            self._games += report.games
            self._weight_lag = max(self._weight_lag, self._version - report.version)
        if trained is not None:
            self._version = trained.version
            for name, total in trained.sums.items():
                self._sums[name] += total
            self._counts.update(trained.counts)

        now = time.perf_counter()
        if round_.stop <= self._warm_at:
            self._timed_since, self._untimed_steps = now, round_.stop
        else:
            self.steps_per_second = (round_.stop - self._untimed_steps) / (now - self._timed_since)

    def add_slice(self, updates: int, trained: Trained) -> dict[str, float]:
        """Count a slice of pretraining, and return its own line of metrics."""
        self.position = self.position._replace(pretrained=self.position.pretrained + updates)
        self._version = trained.version
        if self.position.steps <= self._warm_at:  # later phases are a part of the run's rate
            self._timed_since = time.perf_counter()
        means = {name: total / trained.counts[name] for name, total in trained.sums.items()}
        return {**self.totals(), "pretraining/updates": self.position.pretrained, **means}

    def totals(self) -> dict[str, int]:
        steps = self.position.steps
        return {"steps": steps, "frames": self._config.frames_in(steps), "updates": self.updates}

    def take_line(self) -> dict[str, float]:
        """The window's metrics. What did not happen in it is absent, never zero."""
        line: dict[str, float] = {**self.totals(), "weight_lag": self._weight_lag}
        if self.steps_per_second is not None:
            line["steps_per_second"] = self.steps_per_second
        if self._games:
            line["train/games"] = len(self._games)
            line["train/score"] = fmean(game.score for game in self._games)
            line["train/game_steps"] = fmean(game.steps for game in self._games)
            line |= info_metrics("train", mean_info(self._games))
        line |= {name: total / self._counts[name] for name, total in self._sums.items()}
        self._open_window()
        return line

    def _open_window(self) -> None:
        self._games, self._weight_lag = list[Game](), 0
        self._sums, self._counts = defaultdict[str, float](float), Counter[str]()
