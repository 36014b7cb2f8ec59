"""Where runs post their heartbeats and find requests to stop: in their directory, and in Redis.

A request names the `start` that it is meant for, so it never stops a later `resume`.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from rl_cluster.monitoring.run_status import RunStatus
from rl_cluster.placement.flags import REDIS_VARIABLE
from rl_repr.errors import ConfigError
from rl_repr.files import write_whole
from rl_repr.remote import Place

HEARTBEAT, STOP = ".heartbeat", ".stop"

_KEPT_SECONDS = 7 * 24 * 3600
_TIMEOUT_SECONDS = 2


class Unreachable(ConfigError):
    """A store cannot be read or written at the moment."""


class StatusStore(Protocol):
    def post(self, run: RunStatus) -> bool:
        """Record a heartbeat, and return whether that run has been asked to stop."""

    def statuses(self) -> list[RunStatus]:
        """Return the latest status of each run, with its `heartbeat_age`."""

    def ask_to_stop(self, run: RunStatus) -> None: ...


class FileStore:
    """Keeps one run's status in a hidden file of its directory, and a stop request in another."""

    def __init__(self, directory: Place) -> None:
        self._heartbeat, self._request = directory / HEARTBEAT, directory / STOP

    def post(self, run: RunStatus) -> bool:
        assert isinstance(self._heartbeat, Path)  # a run in a store posts to its working copy
        with self._writing():
            write_whole(self._heartbeat, json.dumps([time.time(), run.model_dump()]).encode())
            return self._request.is_file() and self._request.read_bytes() == run.start.encode()

    def statuses(self) -> list[RunStatus]:
        with suppress(OSError, ValueError, TypeError):
            posted, run = json.loads(self._heartbeat.read_bytes())
            return [RunStatus(**run | {"heartbeat_age": max(time.time() - posted, 0)})]
        return []

    def ask_to_stop(self, run: RunStatus) -> None:
        with self._writing():
            self._request.write_bytes(run.start.encode())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unreachable(
                f"Cannot write in {self._heartbeat.parent}: {error.strerror}."
            ) from error


class RedisStore:
    """Keeps every run's status in Redis.

    No message quotes the URL or the client's own error, because either may hold the password.
    """

    def __init__(self, url: str) -> None:
        # Imported here so that inline runs work where it is not installed.
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._errors = (redis.RedisError, OSError, UnicodeError)  # a bad host name is the last
        try:
            parts = urlsplit(url)
            if "@" in parts.path + parts.query + parts.fragment:
                raise ValueError  # part of a password would be taken for the host
            self.name = parts.netloc.rpartition("@")[2] or parts.path
            self._redis: Any = redis.Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
            self._redis.connection_pool.make_connection()  # checks the options; sends nothing
        except (ValueError, TypeError):
            raise ConfigError(
                f"The Redis URL (--redis or {REDIS_VARIABLE}) is not of the form "
                "redis://:PASSWORD@HOST:PORT. Write / # ? @ in a password as %2F %23 %3F %40."
            ) from None

    @classmethod
    def named_by(cls, url: str | None) -> "RedisStore | None":
        """Return the store at `url`, else the one that the environment variable names, if any."""
        url = (os.environ.get(REDIS_VARIABLE, "") if url is None else url).strip()
        return cls(url) if url else None

    def post(self, run: RunStatus) -> bool:
        with self._batch() as batch:
            batch.set(f"rl-repr:run:{run.id}", run.model_dump_json(), ex=_KEPT_SECONDS)
            batch.get(f"rl-repr:stop:{run.id}")
            return batch.execute()[1] == run.start.encode()

    def statuses(self) -> list[RunStatus]:
        """Ages come from each key's time to live, so the machines' clocks need not agree."""
        with self._batch() as batch:
            for key in set(self._redis.scan_iter("rl-repr:run:*", count=1000)):
                batch.get(key).pttl(key)
            answers, found = batch.execute(), []
        for text, milliseconds_left in zip(answers[::2], answers[1::2], strict=True):
            with suppress(ValueError):  # it expired just now, or is not ours
                age = {"heartbeat_age": _KEPT_SECONDS - milliseconds_left / 1000}
                found.append(RunStatus.model_validate_json(text or b"").model_copy(update=age))
        return found

    def ask_to_stop(self, run: RunStatus) -> None:
        with self._batch() as batch:
            batch.set(f"rl-repr:stop:{run.id}", run.start, ex=_KEPT_SECONDS).execute()

    @contextmanager
    def _batch(self) -> Iterator[Any]:
        try:
            with self._redis.pipeline(transaction=False) as batch:
                yield batch
        except self._errors as error:
            raise Unreachable(
                f"Cannot use Redis at {self.name} ({type(error).__name__})."
            ) from None
