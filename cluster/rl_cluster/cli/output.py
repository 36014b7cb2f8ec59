"""Keeping standard output for a command's result."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress


@contextmanager
def own_standard_output() -> Iterator[None]:
    """Inside, only `sys.stdout` leads to standard output; afterwards nothing does.

    Descriptor 1, which native code and child processes write to, leads to standard error for
    good, since a simulator may hold its output back until the process exits.
    """
    encoding = getattr(sys.stdout, "encoding", None)
    if sys.stdout is not sys.__stdout__ or None in (sys.stdout, sys.stderr):  # taken, or closed
        yield
        return
    # A pipe's encoding may lack some letter of a path, as Windows's cp1252 does.
    results = os.fdopen(os.dup(1), "w", 1, encoding, errors="backslashreplace")
    os.dup2(2, 1)
    try:
        with redirect_stdout(results):
            yield
    finally:
        with suppress(BrokenPipeError):  # Typer has answered that already
            results.close()
