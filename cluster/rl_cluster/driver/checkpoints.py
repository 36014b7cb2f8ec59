"""When a run is saved. Training waits for a snapshot, and goes on while that is written."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np

from rl_cluster.driver import saving
from rl_cluster.driver.recorder import Recorder
from rl_cluster.driver.replay_files import Written
from rl_cluster.driver.schedule import Position, next_multiple
from rl_cluster.driver.workers import Workers
from rl_repr.config import RunConfig
from rl_repr.runs import checkpoint
from rl_repr.runs.checkpoint import Checkpoint, Shared

_LEAST_SECONDS_BETWEEN = 120
# Half of the 2% allowed, since a filling replay costs more at the next checkpoint than at the last.
_SHARE_OF_TIME = 0.01
# A larger snapshot is not held in memory, so training waits until it is on the disk.
_MOST_BYTES_HELD = 2**29

_File = tuple[str, bytes | Shared]


class Checkpoints:
    """One is due by `checkpoint.every`, or else by what the last one cost.

    Args:
        beside: Whether they may be written beside training.

    Attributes:
        saved_at: The position of the newest one, which may still be on its way to the disk.
    """

    def __init__(
        self, config: RunConfig, workers: Workers, recorder: Recorder, *, beside: bool
    ) -> None:
        self._config, self._workers, self._recorder = config, workers, recorder
        self._beside, self._thread = beside, ThreadPoolExecutor(1)
        self._writing: tuple[Future[Written], Position, str, float] | None = None
        self._written: Written | None = None
        self.count_from(recorder.position)

    def start_from(self, saved: Checkpoint | None) -> None:
        """Note that the workers have just been restored from that checkpoint, or are new."""
        self._written = Written(self._config, saved) if saved else None
        self.count_from(self._recorder.position)

    def count_from(self, position: Position, seconds: float = 0) -> None:
        """Note that the run is saved at `position`, which took that long."""
        self.saved_at = position
        self._next = time.monotonic() + max(_LEAST_SECONDS_BETWEEN, seconds / _SHARE_OF_TIME)

    def due_at(self, *, pretraining: bool = False) -> int:
        """The step from which the next is due. Pretraining takes none, so there the clock rules."""
        config = self._config
        if config.checkpoint.every and not pretraining:
            return next_multiple(self.saved_at.steps, config.checkpoint.every)
        return 0 if time.monotonic() >= self._next else config.steps + 1

    def save(self, own_state: dict[str, Any], own_arrays: dict[str, dict[str, np.ndarray]]) -> None:
        """Save the run, with more entries for `state.json` and more files of arrays."""
        self.finish()
        config, recorder, began = self._config, self._recorder, time.monotonic()
        position, state = recorder.position, recorder.counters.state() | own_state
        contents = state, own_arrays, self._written
        digest, files = saving.snapshot(self._workers, config, position, *contents)
        path = recorder.directory.checkpoints / checkpoint.name_at(*position[:2])
        spared = recorder.summary.finished_steps

        def write(files: Iterable[_File]) -> Written:
            checkpoint.save(path, files, keep=config.checkpoint.keep, spared=spared)
            return Written(config, Checkpoint(path))

        held, whole = _held(files) if self._beside else ([], False)
        if whole:
            written = self._thread.submit(write, held)
            self._writing = written, position, digest, (seconds := time.monotonic() - began)
        else:
            self._written = write(chain(held, files))
            seconds = time.monotonic() - began
        self.count_from(position, seconds)
        if not whole:
            recorder.add_checkpoint(position, digest, seconds)

    def poll(self) -> None:
        """Record a checkpoint that has reached the disk, or raise what kept it from there."""
        if self._writing and self._writing[0].done():
            self.finish()

    def finish(self) -> None:
        """Like `poll`, but wait."""
        if self._writing:
            (written, position, digest, seconds), self._writing = self._writing, None
            self._written = written.result()
            self._recorder.add_checkpoint(position, digest, seconds)


def _held(files: Iterator[_File]) -> tuple[list[_File], bool]:
    """Take as many files as may be held, and say whether that is all of them."""
    held, size = [], 0
    for name, data in files:
        held.append((name, data))
        if isinstance(data, bytes) and (size := size + len(data)) > _MOST_BYTES_HELD:
            return held, False
    return held, True
