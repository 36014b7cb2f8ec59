"""Deadlines that count from a worker's last progress, and grow with how slow it has been."""

import os
import socket
from typing import NamedTuple

POLL_SECONDS = 0.5
PATIENCE = 30  # seconds

# A step may be this much slower than the slowest before it, or than the patience.
_SLACK = 10
_LEAST_START_UP_SECONDS = 60


class Heartbeat(NamedTuple):
    """`beats` rises while a process runs at all, and `progress` while its work advances."""

    beats: int
    progress: int


class Watch:
    """One worker's deadline. It counts polls, not time, so suspending the driver trips nothing.

    Args:
        patience: The least seconds of silence that count as frozen.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._last: Heartbeat | None = None
        self._silent = self._idle = self._slowest = 0.0

    def progressed(self) -> None:
        self._slowest = max(self._slowest, self._idle)
        self._silent = self._idle = 0

    def started(self) -> None:
        """Starting up says nothing about how slow the work is."""
        self._silent = self._idle = self._slowest = 0

    def poll(self, heartbeat: Heartbeat | None) -> str | None:
        """Call every `POLL_SECONDS` of waiting. Returns what is wrong, if anything is."""
        if heartbeat is not None and (
            self._last is None or heartbeat.progress != self._last.progress
        ):
            self.progressed()
        else:
            self._idle += POLL_SECONDS
            self._silent = self._silent + POLL_SECONDS if heartbeat == self._last else 0
        self._last = heartbeat

        if heartbeat is None:
            late = self._idle > max(_SLACK * self._patience, _LEAST_START_UP_SECONDS)
            return f"did not start within {self._idle:.0f} s" if late else None
        if self._silent > max(self._patience, _SLACK * self._slowest):
            return f"was frozen for {self._silent:.0f} s"
        if self._idle > _SLACK * max(self._patience, self._slowest):
            return f"made no progress for {self._idle:.0f} s"
        return None


def this_process() -> dict[str, str | int]:
    return {"host": socket.gethostname(), "pid": os.getpid()}
