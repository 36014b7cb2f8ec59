"""Timing a piece of work."""

import time
from collections.abc import Callable


def seconds_each(work: Callable[[], object], seconds: float) -> float:
    """Call `work` repeatedly for `seconds`, at least once, and return the mean time of a call."""
    calls, start = 0, time.perf_counter()
    while not calls or time.perf_counter() - start < seconds:
        work()
        calls += 1
    return (time.perf_counter() - start) / calls
