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
from rl_cluster.monitoring.boards import URL_VARIABLE, Board, DirectoryBoard, Registry
from rl_cluster.monitoring.live import Report, run_id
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
        found = _everywhere(Registry.named_by(redis))
    unique = {(report.host, report.directory): report for _, report in found}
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
    running = [(board, report) for board, report in found if report.status == "running"]
    if not (running or sweeps):
        states = ", ".join(sorted({report.status for _, report in found})) or "empty"
        raise ConfigError(f"Nothing is running in {', '.join(map(str, runs))}: it is {states}.")
    for board, report in running:
        board.ask_to_stop(report)
    ended = [_public(_ended(board, report)) for board, report in running]
    for out in sweeps:
        await_end(out)
    return ended


def _ended(board: Board, asked: Report) -> Report:
    report = asked
    while report.status == "running" and report.start == asked.start:
        time.sleep(0.5)
        same = [_judged(one) for one in board.reports() if one.start == asked.start]
        report = same[0] if same else report.model_copy(update={"status": "lost"})
    return report


def _named(name: str | Path, redis: str | None) -> list[tuple[Board, Report]]:
    if (path := Path(name).expanduser()).is_dir():
        return list(_under(path))
    known = _everywhere(registry := Registry.named_by(redis))
    if found := [run for run in known if str(name) in (run[1].id, run[1].directory)]:
        return found
    hint = f" The nearest is {nearest(str(name), [run[1].id for run in known])}." if known else ""
    where = f"Redis at {registry.name}" if registry else f"runs/ ({URL_VARIABLE} is not set)"
    raise ConfigError(f"{name} is neither a directory nor the id of a run in {where}.{hint}")


def _everywhere(registry: Registry | None) -> list[tuple[Board, Report]]:
    if registry is not None:
        return [(registry, _judged(report)) for report in registry.reports()]
    return list(_under(Path("runs"))) if Path("runs").is_dir() else []


def _under(root: Path) -> Iterator[tuple[Board, Report]]:
    if not root.is_dir():
        raise ConfigError(f"{root} is not a directory. Name a run's, or one that holds runs.")
    for folder, files in walk(root):
        if {"summary.json", "config.yaml"} <= set(files):
            with suppress(OSError, ValueError, KeyError, TypeError):  # some other program's files
                yield DirectoryBoard(folder), _judged(_read(folder))


def _read(directory: Path) -> Report:
    """The summary has the last word, but is written less often than the heartbeat."""
    summary = json.loads((directory / "summary.json").read_bytes())
    known = {key: summary[key] for key in ("recipe", "env", "seed", "status", "restarts")}
    known |= {"directory": os.fsencode(directory).decode(errors="replace")}
    if posted := DirectoryBoard(directory).reports():
        known = posted[0].model_dump() | known
    else:
        known |= {"id": run_id(directory), "host": socket.gethostname()}
        known |= {"budget": documents.read(directory / "config.yaml")["steps"]}
    if summary["status"] != "running" or not posted:
        known |= {"steps": summary["steps"], "steps_per_second": None}
    return Report(**known | ({"score": summary["score"]["mean"]} if summary["score"] else {}))


def _judged(report: Report) -> Report:
    age = report.heartbeat_age
    if report.status == "running" and (age is None or age > _LOST_AFTER_SECONDS):
        return report.model_copy(update={"status": "lost", "steps_per_second": None})
    return report


def _public(report: Report) -> dict[str, Any]:
    return report.model_dump(exclude={"start"})
