"""Where runs post their reports and find requests to stop: their own directory, and Redis.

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

from rl_cluster.monitoring.live import Report
from rl_repr.errors import ConfigError

URL_VARIABLE = "RL_REPR_REDIS_URL"

_KEPT_SECONDS = 7 * 24 * 3600
_TIMEOUT_SECONDS = 2


class Unreachable(ConfigError):
    """A board cannot be read or written now."""


class Board(Protocol):
    def post(self, report: Report) -> bool:
        """Returns whether that run has been asked to stop."""

    def reports(self) -> list[Report]:
        """Each with its `heartbeat_age`."""

    def ask_to_stop(self, report: Report) -> None: ...


class DirectoryBoard:
    """One run's, in two hidden files."""

    def __init__(self, directory: Path) -> None:
        self._heartbeat, self._request = directory / ".heartbeat", directory / ".stop"

    def post(self, report: Report) -> bool:
        draft = self._heartbeat.with_suffix(".draft")
        with self._writing():
            draft.write_text(json.dumps([time.time(), report.model_dump()]))
            draft.replace(self._heartbeat)
            return self._request.exists() and self._request.read_text() == report.start

    def reports(self) -> list[Report]:
        with suppress(OSError, ValueError, TypeError):
            posted, report = json.loads(self._heartbeat.read_bytes())
            return [Report(**report | {"heartbeat_age": max(time.time() - posted, 0)})]
        return []

    def ask_to_stop(self, report: Report) -> None:
        with self._writing():
            self._request.write_text(report.start)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unreachable(
                f"Cannot write in {self._heartbeat.parent}: {error.strerror}."
            ) from error


class Registry:
    """Every run's, in Redis. No message quotes the URL or the library, for the password's sake."""

    def __init__(self, url: str) -> None:
        # Imported here so that inline runs work where it is not installed.
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._errors = (redis.RedisError, OSError, UnicodeError)  # the last from a host's name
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
                f"The Redis URL (--redis or {URL_VARIABLE}) is not of the form "
                "redis://:PASSWORD@HOST:PORT. Write / # ? @ in a password as %2F %23 %3F %40."
            ) from None

    @classmethod
    def named_by(cls, url: str | None) -> "Registry | None":
        """The one at `url`, else the one in the environment, if any."""
        url = (os.environ.get(URL_VARIABLE, "") if url is None else url).strip()
        return cls(url) if url else None

    def post(self, report: Report) -> bool:
        with self._batch() as batch:
            batch.set(f"rl-repr:run:{report.id}", report.model_dump_json(), ex=_KEPT_SECONDS)
            batch.get(f"rl-repr:stop:{report.id}")
            return batch.execute()[1] == report.start.encode()

    def reports(self) -> list[Report]:
        """An age is read off the key's time to live, so machines' clocks need not agree."""
        with self._batch() as batch:
            for key in set(self._redis.scan_iter("rl-repr:run:*", count=1000)):
                batch.get(key).pttl(key)
            answers, found = batch.execute(), []
        for text, milliseconds_left in zip(answers[::2], answers[1::2], strict=True):
            with suppress(ValueError):  # it expired just now, or is not ours
                age = {"heartbeat_age": _KEPT_SECONDS - milliseconds_left / 1000}
                found.append(Report.model_validate_json(text or b"").model_copy(update=age))
        return found

    def ask_to_stop(self, report: Report) -> None:
        with self._batch() as batch:
            batch.set(f"rl-repr:stop:{report.id}", report.start, ex=_KEPT_SECONDS).execute()

    @contextmanager
    def _batch(self) -> Iterator[Any]:
        try:
            with self._redis.pipeline(transaction=False) as batch:
                yield batch
        except self._errors as error:
            raise Unreachable(
                f"Cannot use Redis at {self.name} ({type(error).__name__})."
            ) from None
