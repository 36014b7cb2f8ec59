"""Sharing a dataset's environments among collectors, and writing what they send."""

import hashlib
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rl_actors.dataset_collector import Recorded
from rl_cluster.faults.errors import Fault
from rl_cluster.faults.supervision import Supervisor, cause
from rl_cluster.monitoring.display import Display
from rl_cluster.runtimes.base import Future, Worker
from rl_repr.datasets.parquet import Part
from rl_repr.envs import rendering
from rl_repr.files import write_whole


@dataclass
class _Job:
    """One environment's play. `pending` are the calls that its collector has yet to answer."""

    env_id: int
    worker: Worker
    pending: list[Future]


class Collection:
    """Only the driver touches the disk. A lost collector's environment is played again.

    Args:
        spawn: Starts a `DatasetCollector`, given its name and any `renderer`.
        steps: Each environment's share.
    """

    def __init__(
        self, spawn: Callable[..., Worker], steps: Sequence[int], folder: Path, display: Display
    ) -> None:
        self._spawn, self._steps, self._folder, self._display = spawn, steps, folder, display
        self._parts: list[list[Part]] = [[] for _ in steps]
        self._supervisor = Supervisor()
        self._renderer: str | None = None

    def run(self, collectors: int) -> list[Part]:
        """Return the files, in order."""
        waiting, jobs, done = deque(range(len(self._steps))), deque[_Job](), 0
        with self._display.bar("collect", sum(self._steps), "steps") as bar:
            jobs.extend(self._begin(waiting.popleft(), one) for one in self._start(collectors))
            while jobs:
                job = jobs.popleft()
                try:
                    *_, recorded = (call.result() for call in job.pending)
                except Fault as fault:
                    done -= sum(part.rows - part.games for part in self._parts[job.env_id])
                    jobs.append(self._begin(job.env_id, self._replace(job.worker, fault)))
                    continue
                if recorded is not None:
                    job.pending = [job.worker.call("next_part")]
                    jobs.append(job)
                    self._write(job.env_id, recorded)
                    bar.show(done := done + recorded.rows - recorded.games)
                    self._supervisor.reached(done)
                elif waiting:
                    jobs.append(self._begin(waiting.popleft(), job.worker))
                else:
                    with suppress(Fault):  # its files are written by now
                        job.worker.call("close").result()
        return [part for parts in self._parts for part in parts]

    def _start(self, count: int) -> list[Worker]:
        workers = [self._spawn(f"collector {i}", renderer=self._renderer) for i in range(count)]
        for worker in workers:
            worker.process().result()
        renderers = {call.result() for call in [one.call("renderer") for one in workers]}
        if len(renderers) == 1:
            self._renderer = renderers.pop()  # for any replacement
            return workers
        self._display.say(f"The nodes' renderers differ, so all will use {rendering.SOFTWARE}.")
        self._renderer = rendering.SOFTWARE
        for worker in workers:
            worker.kill()
        return self._start(count)

    def _begin(self, env_id: int, worker: Worker) -> _Job:
        while self._parts[env_id]:
            (self._folder / self._parts[env_id].pop().file).unlink()
        calls = worker.call("begin", env_id, self._steps[env_id]), worker.call("next_part")
        return _Job(env_id, worker, [worker.process(), *calls])

    def _replace(self, worker: Worker, fault: Fault) -> Worker:
        self._supervisor.allow(fault)
        why = cause(fault.error).rstrip(".")
        self._display.warn(f"The {worker.name} failed. {why}. A new one takes over.")
        worker.kill()
        return self._spawn(worker.name, renderer=self._renderer)

    def _write(self, env_id: int, recorded: Recorded) -> None:
        parts, (data, rows, games) = self._parts[env_id], recorded
        name, digest = f"env{env_id:04d}-{len(parts):06d}.parquet", hashlib.sha256(data).hexdigest()
        write_whole(self._folder / name, data, durable=True)
        parts.append(Part(file=name, rows=rows, games=games, sha256=digest))
