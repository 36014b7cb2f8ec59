"""Calling a user's functions when a run logs, evaluates and saves."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from rl_cluster.driver.schedule import Position
from rl_repr.compute.generators import GlobalGenerators
from rl_repr.errors import ConfigError


@dataclass
class Event:
    """What `on_log`, `on_evaluation` and `on_checkpoint` are called with.

    Attributes:
        directory: The run's.
        steps: The steps that the run has taken.
        metrics: For `on_log`, the new line of `metrics.jsonl`.
        score: For `on_evaluation`, its `mean`, `std`, `returns` and the other entries of a score.
        checkpoint: For `on_checkpoint`, the new checkpoint's directory.
    """

    directory: Path
    steps: int
    metrics: dict[str, float] = field(default_factory=dict)
    score: dict[str, Any] = field(default_factory=dict)
    checkpoint: Path | None = None
    _stops: bool = field(default=False, init=False, repr=False)

    def stop(self) -> None:
        """Save a checkpoint and return, with the status `stopped`, unless no steps are left."""
        self._stops = True


Callback = Callable[[Event], object]


class StoppedByCallback(Exception):
    """A callback has asked to stop, and the run has been saved."""


class Callbacks:
    """The callbacks of one `train` or `resume`, by the name of their argument.

    An error in one is held back, because the run can be saved only between rounds.
    """

    def __init__(self, **functions: Callback | None) -> None:
        self._functions = {name: one for name, one in functions.items() if one is not None}
        for name, function in self._functions.items():
            _check(name, function)
        self._reported: dict[str, tuple[int, int]] = {}
        self._generators = GlobalGenerators(0, "callbacks")
        self._stops = False
        self._error: BaseException | None = None

    @property
    def given(self) -> bool:
        return bool(self._functions)

    def call(self, name: str, directory: Path, position: Position, **details: Any) -> None:
        """Report each step once. After a rollback, only checkpoints are reported again."""
        reached = position.steps, position.pretrained
        repeated = name != "on_checkpoint" and reached <= self._reported.get(name, (-1, 0))
        if name not in self._functions or repeated or self._error is not None:
            return
        self._reported[name] = reached
        event = Event(directory, position.steps, **copy.deepcopy(details))
        # An inline learner shares this process's generators and gradient mode.
        gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        with torch.random.fork_rng(gpus), torch.enable_grad(), self._generators:
            try:
                self._functions[name](event)
            except (Exception, SystemExit) as error:
                self._error = error
        self._stops |= event._stops

    def ending(self, *, finishing: bool = False) -> BaseException | None:
        """What the driver must raise once it has saved, if anything.

        Args:
            finishing: The budget is spent, so there is nothing left to stop.
        """
        if self._error is None and self._stops and not finishing:
            return StoppedByCallback()
        return self._error


def _check(name: str, function: Callback) -> None:
    try:
        inspect.signature(function).bind(None)
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError:
        raise ConfigError(
            f"{name} must be a function of one argument, the Event, but it is {function!r}."
        ) from None
    if inspect.iscoroutinefunction(function):
        raise ConfigError(f"{name} is async, so it would never run. Pass a plain function.")
