"""The lease by which one process at a time writes to a place in an object store.

pyarrow has no conditional write. But S3 and GCS list whatever has been written, so a contender
writes an entry and then looks for others: of any two, at least one sees the other. An entry is
named `NUMBER-WRITER`, and each lease has a higher number than the last, so a writer that was cut
off finds out that it has been replaced. An empty entry has been released.
"""

import random
import threading
import time

from rl_repr.errors import ConfigError, StoreError
from rl_repr.remote import Entry, Remote

FOLDER = ".writers"
SECONDS, RENEWAL_SECONDS = 30, 5

_CLOCK = "clock"


class LeaseLost(RuntimeError):
    """Another process has taken over, so this one must write nothing more."""


class Lease:
    """Call `take`, then `confirm` before each write and every `RENEWAL_SECONDS`, then `release`."""

    def __init__(self, place: Remote) -> None:
        self._place, self._folder, self._lock = place, place / FOLDER, threading.Lock()
        self._name, self._confirmed, self._lost = "", 0.0, False

    def take(self, writer: str) -> bool:
        """Wait until a dead writer's lease has run out, but refuse if a living one renews it.

        Args:
            writer: Its own earlier lease is no obstacle, so the caller must know that to be over.

        Returns:
            Whether the lease before was that writer's too.
        """
        first: dict[str, Entry] = {}
        while True:
            before, live = _survey(self._place, ignoring=writer)
            if any(first.setdefault(name, entry) != entry for name, entry in live.items()):
                raise ConfigError(
                    f"Another process is running {self._place}. Wait for it, or end it with "
                    "`rl-repr stop`."
                )
            if not live:
                last = max(before, default="0-")
                self._name = f"{int(last.partition('-')[0]) + 1:09d}-{writer}"
                self._confirmed = time.time()
                (self._folder / self._name).write_bytes(b"held")
                others = _entries(self._place)
                if all(before.get(name) == x for name, x in others.items() if name != self._name):
                    for name in others.keys() - {self._name}:
                        (self._folder / name).remove()
                    return last.endswith(f"-{writer}")
                (self._folder / self._name).remove()
            time.sleep(random.SystemRandom().uniform(0.2, 1))

    def confirm(self, *, now: bool = False) -> None:
        """Renew it if that is due. Raises `StoreError` if that fails, or `LeaseLost`."""
        with self._lock:
            # Unlike the monotonic clock, this one goes on while a machine sleeps.
            if not self._lost and (now or abs(time.time() - self._confirmed) > RENEWAL_SECONDS):
                began = time.time()
                (self._folder / self._name).write_bytes(b"held")
                number = max(_entries(self._place), default="").partition("-")[0]
                self._lost = number > self._name.partition("-")[0]
                self._confirmed = began
                if self._lost:
                    (self._folder / self._name).remove()
            if self._lost:
                raise LeaseLost(f"Another process has taken over {self._place}.")

    def release(self) -> None:
        self.confirm()
        (self._folder / self._name).write_bytes(b"")


def is_leased(place: Remote) -> bool:
    return bool(_survey(place)[1])


def _survey(place: Remote, ignoring: str = "") -> tuple[dict[str, Entry], dict[str, Entry]]:
    """All the entries, and the live ones. Ages are by the store's clock, since machines differ."""
    (place / FOLDER / _CLOCK).write_bytes(b"")
    found = (place / FOLDER).entries()
    if _CLOCK not in found:
        raise StoreError(f"{place} does not list what has just been written, as a lease needs.")
    now = found.pop(_CLOCK).written
    held = {name: x for name, x in found.items() if x.size and not name.endswith(f"-{ignoring}")}
    return found, {name: x for name, x in held.items() if now - x.written < SECONDS}


def _entries(place: Remote) -> dict[str, Entry]:
    return {name: x for name, x in (place / FOLDER).entries().items() if name != _CLOCK}
