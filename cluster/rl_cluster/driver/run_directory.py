"""The files of a run; docs/usage.md describes them."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rl_cluster.monitoring.metrics_log import MetricsLog
from rl_learner.checkpoint import CHECKPOINTS, write_durably
from rl_repr.config import RunConfig
from rl_repr.errors import ConfigError
from rl_repr.files import despite_readers
from rl_repr.recipes import schema
from rl_repr.runs import stored_settings
from rl_repr.runs.summary import read_summary

FORMAT = 1

_RECORDED_PACKAGES = (
    "rl-repr",
    "torch",
    "numpy",
    "ray",
    "gymnasium",
    "ale-py",
    "dm-control",
    "mujoco",
)


class RunDirectory:
    """Owns a directory until it is closed, or its process ends. No file names its location."""

    def __init__(self, path: Path) -> None:
        self.path, self.checkpoints = path, path / CHECKPOINTS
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
        self.summary = read_summary(path)

    @classmethod
    def create(cls, config: RunConfig, out: Path | None) -> "RunDirectory":
        try:
            path = out or _new_default_path(config)
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"Cannot create {error.filename}: {error.strerror}. Choose another --out."
            ) from error
        directory = cls(path)
        try:
            check_vacant(path)  # again, now that nobody else can fill it
            directory.write_settings(schema.as_tree(config))
        except BaseException:
            directory.close()
            raise
        return directory

    @property
    def quoted_path(self) -> str:
        """As a shell would need it."""
        join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
        return join([str(self.path)])

    def write_settings(self, tree: Mapping[str, Any]) -> None:
        draft = self.path / ".draft"
        write_durably(draft, stored_settings.dump(tree).encode())
        despite_readers(draft.replace, self.path / "config.yaml")

    def begin_summary(self, entries: Mapping[str, Any]) -> None:
        """Start a `train` or a `resume`. The record of faults and resumes carries over."""
        # One run can train on several devices, and with `--precision` in several precisions.
        if learner := self.summary.get("placement", {}).get("roles", {}).get("learner"):
            before = {key: learner[key] for key in ("device", "precision")}
            self.summary["earlier_learners"] = [*self.summary.get("earlier_learners", []), before]
        kept = {"restarts": 0, "faults": [], "resumes": [], "steps_per_second": None}
        self.summary = {"format": FORMAT} | kept | self.summary | {"versions": _versions()}
        for of_its_last_end in ("error", "bottleneck"):
            self.summary.pop(of_its_last_end, None)
        self.summarise(**entries)

    def summarise(self, **entries: Any) -> None:
        """Change some entries, and replace the file in one move."""
        self.summary |= entries
        draft = self.path / ".draft"
        draft.write_bytes(json.dumps(self.summary, indent=2).encode() + b"\n")
        despite_readers(draft.replace, self.path / "summary.json")

    def close(self) -> None:
        self.metrics.close()
        self._lock.release()


def check_vacant(out: Path) -> None:
    """A run never overwrites another."""
    if out.exists() and (
        not out.is_dir() or {file.name for file in out.iterdir()} - {".lock", ".draft"}
    ):
        holds_run = (out / "config.yaml").exists()
        raise ConfigError(
            f"{out} exists and is not an empty directory. Choose another --out"
            + (", or go on with its run through `rl-repr resume`." if holds_run else ".")
        )


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each directory under `root` once, with its files. It follows links, and enters no run."""
    seen = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        first_time = (real := Path(folder).resolve()) not in seen
        seen.add(real)
        if first_time:
            yield Path(folder), files
        if not first_time or {"config.yaml", "summary.json"} <= set(files):
            subfolders.clear()


def _new_default_path(config: RunConfig) -> Path:
    env = re.sub(r"[^\w-]+", "_", config.env.id.rpartition(":")[2])
    name = f"{config.recipe}-{env}-seed{config.seed}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for attempt in count(1):
        path = Path("runs", name if attempt == 1 else f"{name}-{attempt}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
