"""Starting a sweep's runs, and seeing them end.

Each run's driver is a process on this machine, so run directories need no shared disk. It asks Ray
for its own room, and waits there.
"""

import json
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl_cluster.monitoring.stores import FileStore
from rl_cluster.sweeps.grid import Job
from rl_repr.errors import ConfigError
from rl_repr.recipes import schema
from rl_repr.runs.summary import read_summary

# Drivers that wait for room. Each takes memory, and seconds to start.
_MOST_QUEUED = 2


class Child:
    """A session of its own keeps Ctrl-C from it, so that the sweep decides when it stops."""

    def __init__(self, job: Job, out: Path, order: Mapping[str, Any]) -> None:
        self.job, self._directory, self._admitted = job, out / job.name, False
        self.log = out / "logs" / f"{job.name}.log"
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rl_cluster.sweeps.child"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        own = {"directory": str(self._directory), "settings": schema.as_tree(job.config)}
        assert self.process.stdin is not None
        self._input = self.process.stdin  # not its arguments, which every user can read
        self._input.write(json.dumps({**order, **own}).encode() + b"\n")
        self._input.flush()

    def admitted(self) -> bool:
        """A run posts its first heartbeat once it has its room."""
        if not self._admitted:
            posted = FileStore(self._directory).statuses()
            self._admitted = any(run.pid == self.process.pid for run in posted)
        return self._admitted

    def outcome(self, *, stopping: bool) -> dict[str, Any]:
        """Once it has ended: its `status`, and the `error` if it failed."""
        self._input.close()
        code = self.process.returncode
        summary = read_summary(self._directory) if self.admitted() or code == 0 else {}
        if summary.get("status") in ("finished", "stopped"):
            return {"status": summary["status"]}
        if stopping and "error" not in summary:
            return {"status": "stopped"}
        said = self.log.read_text("utf-8", errors="replace").splitlines()[-1:] or [""]
        error = f"Its driver was ended by signal {-code}." if code < 0 else said[0]
        return {"status": "failed", "error": summary.get("error", error.removeprefix("Error: "))}


@dataclass(frozen=True)
class Pool:
    """`order` gives what a job's child needs beside its settings."""

    out: Path
    order: Callable[[Job], Mapping[str, Any]]
    parallel: int
    wait: float

    def run(
        self, jobs: list[Job], stop: Callable[[], bool]
    ) -> Generator[tuple[Child, Any], None, None]:
        """Yield each child as it ends, with its outcome. After `stop`, each saves and ends."""
        left, children = deque(jobs), list[Child]()
        stopping, last_busy = False, time.monotonic()
        try:
            while children or (left and not stopping):
                if stop() and not stopping:
                    stopping = True
                    for child in children:
                        child.process.terminate()
                for child in [child for child in children if child.process.poll() is not None]:
                    children.remove(child)
                    last_busy = time.monotonic()
                    yield child, child.outcome(stopping=stopping)
                queued = sum(not child.admitted() for child in children)
                if (
                    left
                    and not stopping
                    and len(children) < self.parallel
                    and queued < _MOST_QUEUED
                ):
                    children.append(Child(job := left.popleft(), self.out, self.order(job)))
                    continue
                if queued < len(children):
                    last_busy = time.monotonic()
                elif time.monotonic() - last_busy > self.wait:
                    raise ConfigError(
                        f"No run has found room on the cluster for {self.wait:g} s. Raise --wait; "
                        "the same command goes on from here."
                    )
                time.sleep(0.1)
        finally:
            for child in children:
                child.process.kill()
                child.process.communicate()
