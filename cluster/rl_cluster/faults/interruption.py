"""Turning Ctrl-C and SIGTERM into a request to stop after the current round."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import NoReturn

_NOTICE = b"\nStopping at the next round, with a checkpoint. Press Ctrl-C again to leave at once.\n"


@dataclass
class StopRequest:
    """True once a signal has come."""

    signal_number: int | None = None

    def __bool__(self) -> bool:
        return self.signal_number is not None

    def leave(self) -> NoReturn:
        """Raise what ends a Python program with that signal's usual status."""
        raise (
            KeyboardInterrupt
            if self.signal_number == signal.SIGINT
            else SystemExit(128 + signal.SIGTERM)
        )


@contextmanager
def listening_for_stop(*, quiet: bool) -> Iterator[StopRequest]:
    """Enter this after Ray has started, because Ray installs its own SIGTERM handler."""
    request = StopRequest()

    def handle(number: int, _: object) -> None:
        # Schedulers may repeat a SIGTERM, and mean no more by it.
        if request and number == signal.SIGINT:
            raise KeyboardInterrupt
        if not (request or quiet):
            with suppress(OSError):
                os.write(2, _NOTICE)  # the signal may have come in the middle of a print
        request.signal_number = number

    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                cleanup.callback(
                    signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL
                )
        yield request
