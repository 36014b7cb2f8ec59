"""Timing a piece of work."""

import time
from collections.abc import Callable


def seconds_each(work: Callable[[], object], seconds: float) -> float:
    """The mean time of the calls that begin within `seconds`; there is at least one."""
    calls, start = 0, time.perf_counter()
    while not calls or time.perf_counter() - start < seconds:
        work()
        calls += 1
    return (time.perf_counter() - start) / calls
