"""Posting a run's report to a board, and fetching requests to stop from it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rl_cluster.faults.interruption import StopRequest
from rl_cluster.monitoring.boards import Board, Unreachable
from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.live import Live

_SECONDS_BETWEEN = 1
# The only time that a board can cost, once, after the run is safe on its disk.
_LAST_POST_SECONDS = 2


@contextmanager
def beating(board: Board, live: Live, stop: StopRequest, display: Display) -> Iterator[None]:
    over = threading.Event()

    def beat() -> None:
        reachable = True
        while True:
            last = over.is_set()
            try:
                if board.post(live.report()) and not (stop or last):
                    display.say("Asked to stop. Stopping at the next round, with a checkpoint.")
                    stop.signal_number = signal.SIGTERM
                reachable = True
            except Unreachable as error:
                if reachable:
                    display.warn(f"{error} Training goes on, and will keep trying.")
                reachable = False
            if last:
                return
            over.wait(_SECONDS_BETWEEN)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(_LAST_POST_SECONDS)
