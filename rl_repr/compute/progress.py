"""Counts the work done in this process, so that a slow worker is not mistaken for a hung one."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_count = 0


def report_progress() -> None:
    """Count one more environment step or update."""
    global _count
    _count += 1


def progress_count() -> int:
    return _count


@contextmanager
def reporting_progress(seconds: float) -> Iterator[None]:
    """Report progress every second of the block, for that long at most."""
    over, deadline = threading.Event(), time.monotonic() + seconds

    def keep_reporting() -> None:
        while time.monotonic() < deadline:
            report_progress()
            if over.wait(1):
                return

    threading.Thread(target=keep_reporting, daemon=True).start()
    try:
        yield
    finally:
        over.set()
