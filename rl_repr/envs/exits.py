"""Turns a user's `sys.exit()` into an error, or it would end a run as if it had succeeded."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from rl_repr.errors import BadData
from rl_repr.signals import STOP_STATUSES


class Exited(BadData):
    """A user's code called `sys.exit()`. That is deliberate, so the call is not retried."""


@contextmanager
def exit_as_error(who: str) -> Iterator[None]:
    try:
        yield
    except SystemExit as request:
        if request.code in STOP_STATUSES:  # This exit comes from our signal handler.
            raise
        place = traceback.extract_tb(request.__traceback__)[-1]
        code = "" if request.code is None else repr(request.code)
        raise Exited(
            f"{who} called sys.exit({code}) at line {place.lineno} of {place.filename}."
        ) from request
