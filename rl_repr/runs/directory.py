"""Creating, locking and finding run directories."""

import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from rl_repr.errors import ConfigError
from rl_repr.files import write_whole
from rl_repr.remote import Place
from rl_repr.runs import stored_settings
from rl_repr.runs.checkpoint import CHECKPOINTS, newest_first, steps_of
from rl_repr.runs.metrics import MetricsLog
from rl_repr.runs.summary import Summary

# A run that was killed before it had written its settings may have left these.
_LEFTOVERS = {".lock", ".draft", ".config.yaml.draft"}


class RunDirectory:
    """Locks a run's directory for writing, until it is closed or its process ends.

    No file that `resume` reads names the directory's location, so it can be moved.

    Attributes:
        name: What messages call it, which for a working copy is its place in the store.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.name, self.checkpoints = path, str(path), path / CHECKPOINTS
        self._lock = FileLock(path / ".lock")
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise ConfigError(
                f"Another process is running {path}. Wait for it, or end it with SIGTERM."
            ) from None
        except OSError as error:
            raise ConfigError(f"Cannot write in {path}: {error.strerror}.") from error
        self.metrics = MetricsLog(path)

    @classmethod
    def create(cls, out: Path | None, default_name: str) -> Self:
        """Make and lock `out`, or without it a new directory under `runs/`."""
        try:
            path = out or _make_unique(Path("runs", default_name))
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"Cannot create {error.filename}: {error.strerror}. Choose another --out."
            ) from error
        directory = cls(path)
        try:
            check_vacant(path)  # again, now that nobody else can fill it
        except BaseException:
            directory.close()
            raise
        return directory

    def write_settings(self, tree: Mapping[str, Any]) -> None:
        write_whole(self.path / "config.yaml", stored_settings.dump(tree).encode(), durable=True)

    def write_summary(self, summary: Summary) -> None:
        text = json.dumps(summary.as_dict(), indent=2)
        write_whole(self.path / "summary.json", f"{text}\n".encode())

    def close(self) -> None:
        self.metrics.close()
        self._lock.release()


def check_vacant(out: Path) -> None:
    """Refuse a directory that is in use, so that a run never overwrites another."""
    if out.exists() and (not out.is_dir() or {file.name for file in out.iterdir()} - _LEFTOVERS):
        raise occupied(out, holds_run=(out / "config.yaml").exists())


def occupied(out: Place, *, holds_run: bool) -> ConfigError:
    return ConfigError(
        f"{out} exists and is not an empty directory. Choose another --out"
        + (", or go on with its run through --resume or `rl-repr resume`." if holds_run else ".")
    )


def check_checkpoints_remain(directory: Path, summary: Summary | None) -> None:
    """Refuse a run whose checkpoints are gone. Training again would overwrite its results."""
    folder, metrics = directory / CHECKPOINTS, directory / "metrics.jsonl"
    if not (present := newest_first(folder)):
        if (summary and summary.steps) or (metrics.is_file() and metrics.stat().st_size):
            raise ConfigError(
                f"{directory} has trained, but {folder} holds no checkpoint to go on from. Copy "
                "its checkpoints back, or train anew in another directory."
            )
        return
    finished = max(summary.finished_steps, default=0) if summary else 0
    if max(map(steps_of, [*present, *folder.glob("damaged-step-*")])) < finished:
        raise ConfigError(
            f"{directory} finished at step {finished:,}, but that checkpoint is gone, and going "
            f"on from {present[0].name} would replace its score. Copy it back; or copy "
            f"{present[0]} into another directory's {CHECKPOINTS} folder, and resume that."
        )


def _make_unique(wanted: Path) -> Path:
    wanted.parent.mkdir(exist_ok=True)
    for attempt in count(1):
        path = wanted if attempt == 1 else wanted.with_name(f"{wanted.name}-{attempt}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
