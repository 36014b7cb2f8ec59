"""Turning Ctrl-C and the other stop signals into a request to stop after the current round."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import NoReturn

from rl_repr.signals import STOP_SIGNALS, unblock_stop_signals

_NOTICE = b"\nStopping at the next round, with a checkpoint. Press Ctrl-C again to leave at once.\n"


@dataclass
class StopRequest:
    """True once a signal has come."""

    signal_number: int | None = None

    def __bool__(self) -> bool:
        return self.signal_number is not None

    def ask(self) -> None:
        """Stop as if SIGTERM had come."""
        self.signal_number = self.signal_number or signal.SIGTERM

    def leave(self) -> NoReturn:
        """Raise what ends a Python program with that signal's usual status."""
        raise (
            KeyboardInterrupt
            if self.signal_number == signal.SIGINT
            else SystemExit(128 + (self.signal_number or signal.SIGTERM))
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
        request.signal_number = request.signal_number or number

    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, *heeded_signals()):
                cleanup.callback(
                    signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL
                )
            unblock_stop_signals()
        yield request


def heeded_signals() -> list[signal.Signals]:
    """SIGTERM, and those of the others that `nohup` or the user's own program has not claimed."""
    ours = (signal.SIG_DFL, None, leave_at_once)
    return [x for x in STOP_SIGNALS if x == signal.SIGTERM or signal.getsignal(x) in ours]


def leave_at_once(number: int, _: object) -> NoReturn:
    """The handler for while there is nothing to save."""
    raise SystemExit(128 + number)
