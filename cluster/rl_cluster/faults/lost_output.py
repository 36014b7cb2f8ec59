"""Carrying on when a terminal has closed, or the reader of a pipe has gone, so as to save."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any


class _Forgiving:
    """A stream that turns to the null device once it cannot be written."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError:
            self._give_up()
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            self._give_up()

    def _give_up(self) -> None:
        with Path(os.devnull).open("w") as null:
            os.dup2(null.fileno(), self._stream.fileno())


@contextmanager
def forgiving_lost_output() -> Iterator[None]:
    """Inside, printing to this process's own standard streams raises no error."""
    with ExitStack() as cleanup:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream is not None and stream in (sys.__stdout__, sys.__stderr__):
                forgiving: Any = _Forgiving(stream)
                cleanup.enter_context(redirect(forgiving))
        yield
