"""`status` and `stop`, which find runs through Redis or their directories."""

import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl_cluster.monitoring import sweep_lock
from rl_cluster.monitoring.run_status import RunStatus, path_text, run_id
from rl_cluster.monitoring.stores import FileStore, RedisStore, StatusStore
from rl_cluster.placement.flags import REDIS_VARIABLE
from rl_repr.errors import ConfigError, nearest
from rl_repr.remote import Place, locate
from rl_repr.runs.search import walk
from rl_repr.runs.summary import checked, entries_of
from rl_repr.settings import documents

_LOST_AFTER_SECONDS = 30
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, RecursionError)

_Found = list[tuple[StatusStore, RunStatus]]


def status(*directories: str | Path, redis: str | None = None) -> list[dict[str, Any]]:
    """List the runs in or under `directories`. Without any, list those in Redis, else in `runs/`.

    Args:
        redis: The URL of a Redis. The default is the one in `RL_REPR_REDIS_URL`.

    Returns:
        Each run's progress, rate, score and heartbeat. The `status` of a run whose heartbeat has
        stopped is `lost`, and that of one whose `summary.json` cannot be read is `damaged`.
    """
    if directories:
        found = [run for directory in directories for run in _under(locate(directory))]
    else:
        found = _everywhere(RedisStore.named_by(redis))
    unique = {(run.host, run.directory): run for _, run in found}
    return [unique[place].model_dump(exclude={"start"}) for place in sorted(unique)]


def stop(*runs: str | Path, redis: str | None = None) -> list[dict[str, Any]]:
    """Stop runs, wait until each has saved a checkpoint, and return their `status`.

    Args:
        runs: Ids as `status` lists them, or the directories of runs or sweeps.
        redis: The URL of a Redis. The default is the one in `RL_REPR_REDIS_URL`.
    """
    if not runs or "" in runs:  # as a path, "" would mean every run under this directory
        raise ConfigError("The run's name is empty. Give an id or a directory.")
    found = [run for name in runs for run in _named(name, redis)]
    sweeps = [
        folder
        for name in runs
        for folder, files in walk(locate(name))
        if sweep_lock.LOCK in files and sweep_lock.ask_to_stop(folder)
    ]
    running = [(store, run) for store, run in found if run.status == "running"]
    if not (running or sweeps):
        states = ", ".join(sorted({run.status for _, run in found})) or "empty"
        raise ConfigError(f"Nothing is running in {', '.join(map(str, runs))}: it is {states}.")
    for store, run in running:
        store.ask_to_stop(run)
    ended = [_wait_for_end(store, run).model_dump(exclude={"start"}) for store, run in running]
    for folder in sweeps:
        sweep_lock.wait_for_end(folder)
    return ended


def _wait_for_end(store: StatusStore, run: RunStatus) -> RunStatus:
    while run.status == "running":
        time.sleep(0.5)
        same = [_mark_if_lost(one) for one in store.statuses() if one.start == run.start]
        run = same[0] if same else run.model_copy(update={"status": "lost"})
    return run


def _named(name: str | Path, redis: str | None) -> _Found:
    if (path := locate(name)).is_dir():
        return _under(path)
    known = _everywhere(shared := RedisStore.named_by(redis))
    if found := [(store, run) for store, run in known if str(name) in (run.id, run.directory)]:
        return found
    hint = f" The nearest is {nearest(str(name), [run.id for _, run in known])}." if known else ""
    where = f"Redis at {shared.name}" if shared else f"runs/ ({REDIS_VARIABLE} is not set)"
    raise ConfigError(f"{name} is neither a directory nor the id of a run in {where}.{hint}")


def _everywhere(shared: RedisStore | None) -> _Found:
    if shared is not None:
        return [(shared, _mark_if_lost(run)) for run in shared.statuses()]
    return _under(Path("runs")) if Path("runs").is_dir() else []


def _under(root: Place) -> _Found:
    if not root.is_dir():
        raise ConfigError(f"{root} is not a directory. Name a run's, or one that holds runs.")
    found: _Found = []
    for folder, files in walk(root):
        if {"summary.json", "config.yaml"} <= set(files):
            with suppress(*_UNREADABLE):  # the files are some other program's
                found.append((FileStore(folder), _read(folder)))
    return found


def _read(directory: Place) -> RunStatus:
    """The summary is authoritative, but a running run's heartbeat is more recent."""
    posted = FileStore(directory).statuses()
    run = _mark_if_lost(posted[0]) if posted else _from_settings(directory)
    known = run.model_dump() | {"directory": path_text(directory)}
    with suppress(*_UNREADABLE):
        summary = checked(entries_of(directory))
        entries = summary.model_dump(include={"recipe", "env", "seed", "status", "restarts"})
        if summary.status != "running" or not posted:
            entries |= {"steps": summary.steps, "steps_per_second": None}
        if summary.score:
            entries["score"] = summary.score.mean
        return _mark_if_lost(RunStatus(**known | entries))
    # A run that is still alive will write its summary again.
    return RunStatus(**known | ({} if run.status == "running" else {"status": "damaged"}))


def _from_settings(directory: Place) -> RunStatus:
    settings = documents.read(directory / "config.yaml")
    return RunStatus(
        id=run_id(directory),
        host=socket.gethostname(),
        directory=path_text(directory),
        recipe=settings["recipe"],
        env=settings["env"]["id"],
        seed=settings["seed"],
        status="lost",
        steps=None,
        budget=settings["steps"],
    )


def _mark_if_lost(run: RunStatus) -> RunStatus:
    age = run.heartbeat_age
    if run.status == "running" and (age is None or age > _LOST_AFTER_SECONDS):
        return run.model_copy(update={"status": "lost", "steps_per_second": None})
    return run
