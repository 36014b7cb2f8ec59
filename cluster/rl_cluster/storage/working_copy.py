"""A local directory that stands in for a place in an object store, while it is written to."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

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
        when_lost: Is then called, from another thread.
    """

    def __init__(
        self, place: Remote, kind: type[Contents], wait: float, warn: Callable[[str], None]
    ) -> None:
        self.place, self.path, self.lost = place, path_of(place), False
        self.when_lost: Callable[[], None] = lambda: None
        self._lease, self._wait, self._warn = Lease(place), wait, warn
        self._contents = kind(place, self.path, self._lease.confirm, warn)
        # While this holds a name, the copy has all that the store had when that writer took it.
        self._writer = self.path.with_name(f".{self.path.name}.writer")
        self._reachable, self._touched_at, self._uploaded_at = True, 0.0, time.monotonic()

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
            cleanup.enter_context(self._repeating(self._keep_in_touch))
            if not (ahead and self._writer.exists() and self.path.is_dir()):
                self._writer.unlink(missing_ok=True)
                self.path.mkdir(exist_ok=True)
                self._contents.download()
                write_whole(self._writer, writer.encode(), durable=True)
            cleanup.callback(self._upload_the_rest)
            cleanup.enter_context(self._repeating(self._upload_if_due))
            try:
                yield self
            except ConfigError as error:
                if str(self.path) not in str(error):
                    raise
                name = str(self.place).partition("?")[0]
                raise ConfigError(str(error).replace(str(self.path), name)) from error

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

    @contextmanager
    def _repeating(self, work: Callable[[], None]) -> Iterator[None]:
        over = threading.Event()

        def repeat() -> None:
            while not (over.wait(1) or self.lost):
                self._attempt(work)

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except LeaseLost:
            self.lost = True
            self.when_lost()
        except (StoreError, OSError, ConfigError) as error:  # the last is a damaged checkpoint
            self._failure = error
            if self._reachable:
                self._warn(f"{error} The work is kept in {self.path} until it can be uploaded.")
            self._reachable = False
        else:
            return True
        return False

    def _keep_in_touch(self) -> None:
        if time.monotonic() - self._touched_at > lease.RENEWAL_SECONDS:
            self._lease.confirm()
            self._contents.pass_on_request()
            self._contents.post_heartbeat()
            self._touched_at = time.monotonic()

    def _upload_if_due(self) -> None:
        late = time.monotonic() - self._uploaded_at > _SECONDS_BETWEEN_UPLOADS
        if late or self._contents.is_urgent():
            self._contents.upload()
            self._uploaded_at, self._reachable = time.monotonic(), True

    def _upload_the_rest(self) -> None:
        def finish() -> None:
            self._lease.confirm(now=True)
            self._contents.upload()
            self._contents.post_heartbeat(last=True)

        deadline = time.monotonic() + self._wait
        while not self._attempt(finish):
            if self.lost:
                raise StoreError(f"Another process has taken over {self.place}, so this one ends.")
            if time.monotonic() > deadline or isinstance(self._failure, ConfigError):
                raise StoreError(
                    f"{self._failure} The newest work is not uploaded, but kept in {self.path}. "
                    "Resuming on this machine uploads it."
                )
            time.sleep(1)
        self._writer.unlink()
        self._contents.free_space()

    def _release(self) -> None:
        with suppress(StoreError, OSError, LeaseLost):  # it then runs out by itself
            self._lease.release()
