"""Measuring how long each worker computes and waits."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Usage(NamedTuple):
    """The seconds that a worker has worked and waited, and the GPU memory that it holds now."""

    worked: float
    waited: float
    gpu_bytes: int


class Stopwatch:
    """Adds up working and waiting time. Neither falls, which Prometheus would read as a restart."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds = {True: 0.0, False: 0.0}
        self._working, self._since = False, time.monotonic()

    def switch(self, *, working: bool) -> None:
        with self._lock:
            self._catch_up()
            self._working = working

    def usage(self) -> Usage:
        """Return the totals so far. Any thread may call this."""
        torch = sys.modules.get("torch")  # a replay shard never imports it
        gpu_bytes = torch.cuda.memory_reserved() if torch else 0
        with self._lock:
            self._catch_up()
            return Usage(self._seconds[True], self._seconds[False], gpu_bytes)

    def _catch_up(self) -> None:
        now = time.monotonic()
        self._seconds[self._working] += now - self._since
        self._since = now


_charged: ContextVar[Stopwatch | None] = ContextVar("charged", default=None)


@contextmanager
def charged_to(stopwatch: Stopwatch | None) -> Iterator[None]:
    """Count the block as work for `stopwatch`, and as waiting for the one that was working."""
    before = _hand_over(stopwatch)
    try:
        yield
    finally:
        _hand_over(before)


def _hand_over(stopwatch: Stopwatch | None) -> Stopwatch | None:
    if (before := _charged.get()) is not None:
        before.switch(working=False)
    _charged.set(stopwatch)
    if stopwatch is not None:
        stopwatch.switch(working=True)
    return before
