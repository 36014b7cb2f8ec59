"""A sweep's directory: who owns it, and how far each of its runs has come."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rl_cluster.run_directory import check_vacant
from rl_cluster.sweeps.grid import Job
from rl_learner.checkpoint import CHECKPOINTS
from rl_repr.errors import ConfigError
from rl_repr.recipes import documents, schema
from rl_repr.recipes.documents import flatten

_LOCK, _STOP = ".sweep.lock", ".sweep.stop"
# `resume` pins the second when it raises the first.
_MAY_DIFFER = ("steps", "replay.beta_steps")


@contextmanager
def owning(out: Path) -> Iterator[None]:
    lock = FileLock(out / _LOCK)
    try:
        (out / "logs").mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=1)  # `stop` may be trying it
    except Timeout:
        raise ConfigError(
            f"Another sweep is running in {out}. Wait for it, or end it with `rl-repr stop`."
        ) from None
    except OSError as error:
        raise ConfigError(f"Cannot write in {out}: {error.strerror}.") from error
    try:
        (out / _STOP).unlink(missing_ok=True)
        yield
    finally:
        lock.release()


def ask_sweeps_to_stop(root: Path) -> list[Path]:
    """Ask each sweep that is running in or under `root`, and return their directories."""
    asked = []
    for out in (Path(folder) for folder, _, files in os.walk(root) if _LOCK in files):
        try:
            FileLock(out / _LOCK).acquire(blocking=False).lock.release()
        except Timeout:
            (out / _STOP).touch()
            asked.append(out)
    return asked


def asked_to_stop(out: Path) -> bool:
    return (out / _STOP).exists()


def await_end(out: Path) -> None:
    FileLock(out / _LOCK).acquire().lock.release()


def read_summary(directory: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return json.loads((directory / "summary.json").read_bytes())
    return {}


def work_left(job: Job, out: Path) -> str:
    """Whether the job is `new`, `unfinished` or `finished`. Another experiment there is refused."""
    directory = out / job.name
    if not (directory / "config.yaml").is_file():
        check_vacant(directory)
        return "new"
    wanted, found = schema.in_effect(job.config), _settings_of(directory)
    summary = read_summary(directory)
    changed = [key for key in wanted | found if wanted.get(key) != found.get(key)]
    changed = [key for key in changed if key not in _MAY_DIFFER]
    changed += ["steps"] * (summary.get("steps", 0) > job.config.steps)
    if changed:
        key = changed[0]
        raise ConfigError(
            f"{directory} was run with {key}={found.get(key)}, but this sweep asks for "
            f"{wanted.get(key)}. Choose another --out, so that the two are not mixed."
        )
    done = summary.get("status") == "finished" and summary["steps"] == job.config.steps
    return "finished" if done else "unfinished"


def _settings_of(directory: Path) -> dict[str, Any]:
    """With today's defaults for any that are newer than the run. JSON reads faster than YAML."""
    tree = None
    with suppress(OSError, ValueError):
        newest = max((directory / CHECKPOINTS).glob("step-*"))
        tree = json.loads((newest / "state.json").read_bytes())["settings"]
    return flatten(
        schema.as_tree(schema.validate(tree or documents.read(directory / "config.yaml")))
    )
