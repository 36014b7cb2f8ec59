"""The lock that a running sweep holds on its directory, and the file that asks it to stop."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from rl_cluster.storage.lease import is_leased
from rl_repr.errors import ConfigError
from rl_repr.remote import Place, Remote

LOCK, STOP = ".sweep.lock", ".sweep.stop"
_SECONDS_TO_END = 30  # after its runs have stopped


@contextmanager
def held(out: Path) -> Iterator[None]:
    """Hold the lock during the block, or refuse if another sweep has it."""
    lock = FileLock(out / LOCK)
    try:
        (out / "logs").mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=1)  # `stop` may be testing it
    except Timeout:
        raise ConfigError(
            f"Another sweep is running in {out}. Wait for it, or end it with `rl-repr stop`."
        ) from None
    except OSError as error:
        raise ConfigError(f"Cannot write in {out}: {error.strerror}.") from error
    try:
        (out / STOP).unlink(missing_ok=True)
        yield
    finally:
        lock.release()


def ask_to_stop(out: Place) -> bool:
    """Ask the sweep in `out` to stop, and return whether one is running there."""
    if running := not _is_free(out, seconds=0):
        (out / STOP).write_bytes(b"")
    return running


def asked_to_stop(out: Path) -> bool:
    return (out / STOP).exists()


def wait_for_end(out: Place) -> None:
    if not _is_free(out, _SECONDS_TO_END):
        raise ConfigError(
            f"The runs in {out} have stopped, but its sweep does not answer. If it is suspended, "
            "it will end when it wakes."
        )


def _is_free(out: Place, seconds: float) -> bool:
    if isinstance(out, Remote):
        deadline = time.monotonic() + seconds
        while (held := is_leased(out)) and time.monotonic() < deadline:
            time.sleep(0.5)
        return not held
    try:
        with FileLock(out / LOCK, timeout=seconds):
            return True
    except Timeout:
        return False
