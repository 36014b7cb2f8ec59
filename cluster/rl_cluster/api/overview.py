"""`status` and `stop`: runs seen from outside, through Redis or their directories."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl_cluster.driver.run_directory import walk
from rl_cluster.monitoring.run_status import RunStatus, run_id
from rl_cluster.monitoring.stores import FileStore, RedisStore, StatusStore
from rl_cluster.placement.flags import REDIS_VARIABLE
from rl_cluster.sweeps.folder import ask_sweeps_to_stop, await_end
from rl_repr.errors import ConfigError, nearest
from rl_repr.settings import documents

_LOST_AFTER_SECONDS = 30


def status(*directories: str | Path, redis: str | None = None) -> list[dict[str, Any]]:
    """The runs in or under `directories`; without any, those in Redis, or else in `runs/`.

    Args:
        redis: A URL; by default that in `RL_REPR_REDIS_URL`.

    Returns:
        Each run's progress, rate, score and heartbeat. One that has fallen silent is `lost`.
    """
    if directories:
        found = [run for directory in directories for run in _under(Path(directory).expanduser())]
    else:
        found = _everywhere(RedisStore.named_by(redis))
    unique = {(run.host, run.directory): run for _, run in found}
    return [_public(unique[place]) for place in sorted(unique)]


def stop(*runs: str | Path, redis: str | None = None) -> list[dict[str, Any]]:
    """End runs with a checkpoint, wait for that, and return their `status`.

    Args:
        runs: Ids as `status` lists them, or directories of runs or of sweeps.
    """
    if not runs or "" in runs:  # which as a path would mean every run under this directory
        raise ConfigError("The run's name is empty. Give an id or a directory.")
    found = [run for name in runs for run in _named(name, redis)]
    sweeps = [out for name in runs for out in ask_sweeps_to_stop(Path(name).expanduser())]
    running = [(store, run) for store, run in found if run.status == "running"]
    if not (running or sweeps):
        states = ", ".join(sorted({run.status for _, run in found})) or "empty"
        raise ConfigError(f"Nothing is running in {', '.join(map(str, runs))}: it is {states}.")
    for store, run in running:
        store.ask_to_stop(run)
    ended = [_public(_ended(store, run)) for store, run in running]
    for out in sweeps:
        await_end(out)
    return ended


def _ended(store: StatusStore, asked: RunStatus) -> RunStatus:
    run = asked
    while run.status == "running" and run.start == asked.start:
        time.sleep(0.5)
        same = [_judged(one) for one in store.statuses() if one.start == asked.start]
        run = same[0] if same else run.model_copy(update={"status": "lost"})
    return run


def _named(name: str | Path, redis: str | None) -> list[tuple[StatusStore, RunStatus]]:
    if (path := Path(name).expanduser()).is_dir():
        return list(_under(path))
    known = _everywhere(registry := RedisStore.named_by(redis))
    if found := [run for run in known if str(name) in (run[1].id, run[1].directory)]:
        return found
    hint = f" The nearest is {nearest(str(name), [run[1].id for run in known])}." if known else ""
    where = f"Redis at {registry.name}" if registry else f"runs/ ({REDIS_VARIABLE} is not set)"
    raise ConfigError(f"{name} is neither a directory nor the id of a run in {where}.{hint}")


def _everywhere(registry: RedisStore | None) -> list[tuple[StatusStore, RunStatus]]:
    if registry is not None:
        return [(registry, _judged(run)) for run in registry.statuses()]
    return list(_under(Path("runs"))) if Path("runs").is_dir() else []


def _under(root: Path) -> Iterator[tuple[StatusStore, RunStatus]]:
    if not root.is_dir():
        raise ConfigError(f"{root} is not a directory. Name a run's, or one that holds runs.")
    for folder, files in walk(root):
        if {"summary.json", "config.yaml"} <= set(files):
            with suppress(OSError, ValueError, KeyError, TypeError):  # some other program's files
                yield FileStore(folder), _judged(_read(folder))


def _read(directory: Path) -> RunStatus:
    """The summary has the last word, but is written less often than the heartbeat."""
    summary = json.loads((directory / "summary.json").read_bytes())
    known = {key: summary[key] for key in ("recipe", "env", "seed", "status", "restarts")}
    known |= {"directory": os.fsencode(directory).decode(errors="replace")}
    if posted := FileStore(directory).statuses():
        known = posted[0].model_dump() | known
    else:
        known |= {"id": run_id(directory), "host": socket.gethostname()}
        known |= {"budget": documents.read(directory / "config.yaml")["steps"]}
    if summary["status"] != "running" or not posted:
        known |= {"steps": summary["steps"], "steps_per_second": None}
    return RunStatus(**known | ({"score": summary["score"]["mean"]} if summary["score"] else {}))


def _judged(run: RunStatus) -> RunStatus:
    age = run.heartbeat_age
    if run.status == "running" and (age is None or age > _LOST_AFTER_SECONDS):
        return run.model_copy(update={"status": "lost", "steps_per_second": None})
    return run


def _public(run: RunStatus) -> dict[str, Any]:
    return run.model_dump(exclude={"start"})
