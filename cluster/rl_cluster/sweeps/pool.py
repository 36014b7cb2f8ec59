"""Starting a sweep's runs as child processes, and collecting their outcomes.

Each run's driver is a process on this machine, so run directories need no shared disk. On a cluster
it asks Ray for its own room, and waits there.
"""

import json
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rl_cluster.monitoring.stores import FileStore
from rl_cluster.storage.working_copy import path_of
from rl_cluster.sweeps.grid import Job
from rl_repr.errors import ConfigError, StoreError
from rl_repr.recipes import schema
from rl_repr.remote import Place, Remote
from rl_repr.runs.summary import read_summary

# Only so many drivers wait for room at once, since each takes memory and seconds to start.
_MOST_QUEUED = 2


class Child:
    """One run's driver. It has its own session, so Ctrl-C reaches only the sweep.

    Attributes:
        gpu: The ids of the only GPUs of this machine that it sees, if it was given any.
    """

    def __init__(
        self, job: Job, out: Place, instructions: Mapping[str, Any], gpu: str | None
    ) -> None:
        local = path_of(out)
        self.job, self.gpu, self._directory, self._started = job, gpu, local / job.name, False
        self._uploads = isinstance(out, Remote)
        variables = {"PYTHONPATH": os.pathsep.join(sys.path)}
        variables |= {} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}
        self.log = local / "logs" / f"{job.name}.log"
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rl_cluster.sweeps.child"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | variables,
                start_new_session=True,
            )
        own = {"directory": str(out / job.name), "settings": schema.as_tree(job.config)}
        assert self.process.stdin is not None
        self._input = self.process.stdin  # every user could read a password among arguments
        self._input.write(json.dumps({**instructions, **own}).encode() + b"\n")
        self._input.flush()

    def started(self) -> bool:
        """Return whether the run has found room, which its first heartbeat shows."""
        if not self._started:
            posted = FileStore(self._directory).statuses()
            self._started = any(run.pid == self.process.pid for run in posted)
        return self._started

    def outcome(self, *, stopping: bool) -> dict[str, Any]:
        """Return the `status` of a run that has ended, and its `error` if it failed."""
        self._input.close()
        code = self.process.returncode
        summary = read_summary(self._directory) if self.started() or code == 0 else None
        unsent = self._uploads and code == 1
        if summary and summary.status in ("finished", "stopped") and not unsent:
            return {"status": summary.status}
        if summary and summary.error:
            return {"status": "failed", "error": summary.error}
        if stopping and not unsent:
            return {"status": "stopped"}
        said = self.log.read_text("utf-8", errors="replace").splitlines()[-1:] or [""]
        error = f"Its driver was ended by signal {-code}." if code < 0 else said[0]
        return {"status": "failed", "error": error.removeprefix("Error: ")}


@dataclass(frozen=True)
class Pool:
    """Runs up to `parallel` jobs at once, each on the least busy of `gpus`.

    `instructions` gives what a job needs beside its settings. None starts unless `may_start()`.
    """

    out: Place
    instructions: Callable[[Job], Mapping[str, Any]]
    parallel: int
    wait: float
    gpus: Sequence[str] = ()
    may_start: Callable[[], bool] = lambda: True

    def run(
        self, jobs: list[Job], stop: Callable[[], bool]
    ) -> Generator[tuple[Child, Any], None, None]:
        """Yield each child that ends, with its outcome. Once `stop()` is true, all save and end."""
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
                queued = sum(not child.started() for child in children)
                has_room = len(children) < self.parallel and queued < _MOST_QUEUED
                if left and has_room and not stopping and self.may_start():
                    job, taken = left.popleft(), [child.gpu for child in children]
                    gpu = min(self.gpus, key=taken.count, default=None)
                    children.append(Child(job, self.out, self.instructions(job), gpu))
                    continue
                if queued < len(children):
                    last_busy = time.monotonic()
                elif time.monotonic() - last_busy > self.wait:
                    if not children:
                        raise StoreError(
                            f"{self.out} has not answered for {self.wait:g} s. The same command "
                            "goes on from here."
                        )
                    raise ConfigError(
                        f"No run has found room on the cluster for {self.wait:g} s. Raise --wait; "
                        "the same command goes on from here."
                    )
                time.sleep(0.1)
        finally:
            for child in children:
                child.process.kill()
                child.process.communicate()
