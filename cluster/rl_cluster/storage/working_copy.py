"""A local directory that stands in for a place in an object store, while it is written to."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rl_cluster.faults.interruption import listening_for_stop
from rl_cluster.storage import lease
from rl_cluster.storage.contents import Contents
from rl_cluster.storage.lease import Lease, LeaseLost
from rl_repr.errors import ConfigError, StoreError
from rl_repr.files import write_whole
from rl_repr.remote import Place, Remote

_SECONDS_BETWEEN_UPLOADS = 30  # unless there is a new checkpoint


def path_of(place: Place) -> Path:
    """Where that place is written to on this machine."""
    if isinstance(place, Path):
        return place
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache.joinpath("rl-repr", place.scheme, *place.parts).absolute()


class WorkingCopy:
    """One thread uploads it, and another keeps the lease. Training waits for neither.

    Attributes:
        lost: Another process has taken the place over.
    """

    def __init__(
        self, place: Remote, kind: type[Contents], wait: float, warn: Callable[[str], None]
    ) -> None:
        self.place, self.path, self.lost = place, path_of(place), False
        self._stop: Callable[[], None] = lambda: None
        self._lease, self._wait, self._warn = Lease(place), wait, warn
        self._contents = kind(place, self.path, self._lease.confirm, warn)
        # While this holds a name, the copy has all that the store had when that writer took it.
        self._writer = self.path.with_name(f".{self.path.name}.writer")
        self._reachable, self._uploaded_at = True, time.monotonic()
        self._failure: Exception | None = None

    @contextmanager
    def opened(self) -> Iterator["WorkingCopy"]:
        """Bring it up to date before the block, and the store after it."""
        with ExitStack() as cleanup:
            self._lock(cleanup)
            writer = self._writer.read_text() if self._writer.exists() else uuid.uuid4().hex
            try:
                ahead = self._lease.take(writer)
            except (StoreError, FileNotFoundError) as error:
                raise ConfigError(f"Cannot write to {self.place}. {error}") from error
            cleanup.callback(self._release)
            self._contents.forget_request()  # it was meant for an earlier writer
            cleanup.enter_context(_beside(self._keep_in_touch))
            if not (ahead and self._writer.exists() and self._contents.is_current()):
                if self._writer.exists():
                    self._contents.set_aside_unsent()
                self._writer.unlink(missing_ok=True)
                self.path.mkdir(exist_ok=True)
                self._contents.download()
                write_whole(self._writer, writer.encode(), durable=True)
            cleanup.callback(self._raise_unless_uploaded)
            cleanup.enter_context(_beside(self._keep_uploading))
            try:
                yield self
            except ConfigError as error:
                if str(self.path) not in str(error):
                    raise
                name = str(self.place).partition("?")[0]
                raise ConfigError(str(error).replace(str(self.path), name)) from error

    def when_lost(self, stop: Callable[[], None]) -> None:
        """Have `stop` called, from any thread, once another process has taken the place over."""
        self._stop = stop
        if self.lost:
            stop()

    def answers(self) -> bool:
        """Whether the store can be written to now."""
        with suppress(StoreError, OSError, LeaseLost):
            self._lease.confirm(now=True)
            return True
        return False

    def _lock(self, cleanup: ExitStack) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), blocking=False)
            cleanup.enter_context(lock)
        except Timeout:
            raise ConfigError(
                f"Another process is running {self.place}. Wait for it, or end it with SIGTERM."
            ) from None
        except OSError as error:
            raise ConfigError(
                f"Cannot keep a working copy in {self.path}: {error.strerror}. Set XDG_CACHE_HOME "
                "to a directory with room for the checkpoints."
            ) from error

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except LeaseLost:
            self.lost = True
            self._stop()
        except (StoreError, OSError, ConfigError) as error:  # the last is a damaged checkpoint
            self._failure = error
            if self._reachable:
                self._warn(f"{error} The work is kept in {self.path} until it can be uploaded.")
            self._reachable = False
        else:
            return True
        return False

    def _keep_in_touch(self, over: threading.Event) -> None:
        def touch() -> None:
            self._lease.confirm()
            self._contents.pass_on_request()
            self._contents.post_heartbeat()

        while not (over.wait(lease.RENEWAL_SECONDS / 2) or self.lost):
            self._attempt(touch)

    def _keep_uploading(self, over: threading.Event) -> None:
        def if_due() -> None:
            late = time.monotonic() - self._uploaded_at > _SECONDS_BETWEEN_UPLOADS
            if late or self._contents.is_urgent():
                self._contents.upload()
                self._uploaded_at, self._reachable = time.monotonic(), True

        def finish() -> None:
            self._lease.confirm(now=True)
            self._contents.upload()
            self._contents.post_heartbeat(last=True)
            self._writer.unlink()
            self._contents.free_space()

        while not (over.wait(1) or self.lost):
            self._attempt(if_due)
        deadline = time.monotonic() + self._wait
        while not (self._attempt(finish) or self.lost or isinstance(self._failure, ConfigError)):
            if time.monotonic() > deadline:
                return
            time.sleep(1)

    def _raise_unless_uploaded(self) -> None:
        if self.lost:
            raise StoreError(f"Another process has taken over {self.place}, so this one ends.")
        if self._writer.exists():
            raise StoreError(
                f"{self._failure or ''} The newest work is not uploaded, but kept in {self.path}. "
                "Resuming on this machine uploads it.".strip()
            )

    def _release(self) -> None:
        with suppress(StoreError, OSError, LeaseLost):  # it then runs out by itself
            self._lease.release()


@contextmanager
def _beside(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `work` in a thread. After the block, set its event and wait for it."""
    over = threading.Event()
    thread = threading.Thread(target=work, args=[over], daemon=True)
    thread.start()
    try:
        yield
    finally:
        # A scheduler may repeat its signal. Only a second Ctrl-C gives up on the last upload.
        with listening_for_stop(quiet=True):
            over.set()
            thread.join()
