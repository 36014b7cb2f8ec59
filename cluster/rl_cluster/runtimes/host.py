"""The inside of a worker process, on any runtime: the workers that it holds, and its heartbeat."""

import math
import threading
import time
from collections.abc import Callable
from itertools import count
from typing import Any, ClassVar, NamedTuple

from rl_cluster.faults.watch import POLL_SECONDS, Heartbeat
from rl_cluster.runtimes.in_process import InProcess, InProcessWorker
from rl_cluster.runtimes.stopwatch import Usage
from rl_repr.compute.machine import keep_freed_memory
from rl_repr.compute.progress import progress_count


class Report(NamedTuple):
    """A process's heartbeat, and each of its workers' usage."""

    heartbeat: Heartbeat
    usage: dict[str, Usage | None]


class Host:
    """Its calls run one at a time, so a thread sends the heartbeats.

    Args:
        name: That of the worker which the process is for. Others may join it.
        key: Tells this process from every other.
    """

    current: ClassVar["Host | None"] = None

    def __init__(self, name: str, key: str, post: Callable[[Report], object]) -> None:
        # Enough for a batch, but not for a checkpoint's pieces. The learner asks for more.
        keep_freed_memory(largest=4 * 2**20, total=8 * 2**20)
        Host.current, self._name, self.key, self._post = self, name, key, post
        self._runtime, self.workers = InProcess(math.inf), dict[str, InProcessWorker]()

    def build(
        self, name: str, kind: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        # Unpickling the arguments has imported the worker's modules by now. Loading torch can
        # hold the GIL for long, and after a first heartbeat that would look like a freeze.
        if name == self._name:
            threading.Thread(target=self._send_heartbeats, daemon=True).start()
        worker = self._runtime.spawn(name, kind, *args, **kwargs)
        self.workers = self.workers | {name: worker}  # a new dict, since that thread reads the old
        return worker.process().result()

    def call(self, name: str, method: str, *args: Any) -> Any:
        return self.workers[name].call(method, *args).result()

    def kill(self, name: str) -> None:
        self.workers[name].kill()

    def _send_heartbeats(self) -> None:
        for beats in count():
            usage = {name: worker.usage() for name, worker in self.workers.items()}
            self._post(Report(Heartbeat(beats, progress_count()), usage))
            time.sleep(POLL_SECONDS)
