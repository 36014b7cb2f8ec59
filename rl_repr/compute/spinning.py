"""Stops torch's threads from spinning while other programs compete for their cores.

Between operations they spin for milliseconds, which is fastest on a quiet machine. On a busy one
they use up their turns that way, and wait for each other. GNU OpenMP reads its setting only once,
but it hardly spins while it has more threads than CPUs, so some idle threads act as a switch.
"""

import ctypes
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path

_SECONDS_TO_LOOK, _MOST_SECONDS_CALM = 0.25, 10
_MOST_WAITING = 0.15  # the share of the time in which a thread is ready, but has no core


def spin_only_when_quiet(owner: object) -> None:
    """Watch the machine from another thread, for as long as `owner` lives."""
    if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "GOMP_parallel"):
        weakref.finalize(owner, (over := threading.Event()).set)
        threading.Thread(target=_watch, args=[over], daemon=True).start()


def _watch(over: threading.Event) -> None:
    """Each calm lasts twice as long as the last, so that a brief rival costs only a moment."""
    seconds = _SECONDS_TO_LOOK
    while not over.is_set():
        before = _seconds_waited()
        over.wait(_SECONDS_TO_LOOK)
        if _seconds_waited() - before > _MOST_WAITING * _SECONDS_TO_LOOK:
            seconds = min(2 * seconds, _MOST_SECONDS_CALM)
            calming = threading.Thread(target=_keep_idle_threads, args=[over, seconds], daemon=True)
            calming.start()
            calming.join()
        else:
            seconds = _SECONDS_TO_LOOK


def _keep_idle_threads(over: threading.Event, seconds: float) -> None:
    """Start a team with nothing to do. It lives until the calling thread ends."""
    loaded = ctypes.CDLL(None)
    loaded.GOMP_parallel(loaded.getpid, None, loaded.omp_get_num_procs() + 1, 0)
    over.wait(seconds)


def _seconds_waited() -> float:
    """How long this process's threads have stood in the scheduler's queues."""
    nanoseconds = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            nanoseconds += int(file.read_bytes().split()[1])
    return nanoseconds / 1e9
