"""Calling workers in other processes, and watching those processes, on any runtime."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from rl_cluster.faults.errors import Fault, WorkerLost
from rl_cluster.faults.watch import POLL_SECONDS, Watch
from rl_cluster.runtimes.base import Future, Worker
from rl_cluster.runtimes.host import Host, Report
from rl_cluster.runtimes.stopwatch import Usage, charged_to
from rl_repr.compute.progress import report_progress


class Process(ABC):
    """A handle to the process of a `Host`. A *reference* stands for a result that is left there.

    Attributes:
        travels: Whether other processes can use the handle too.
    """

    travels: ClassVar[bool]

    def __init__(self, name: str, patience: float) -> None:
        self.name, self.key, self.killed = name, f"rl-repr/{uuid.uuid4()}", False
        self._watch = Watch(patience)

    @abstractmethod
    def submit(self, method: str, *args: Any, results: int = 1) -> list[Any]:
        """Start a method of the host, and return a reference to each result. `args` may be some."""

    @abstractmethod
    def get(self, reference: Any, seconds: float) -> Any:
        """Return the value, or raise a `Fault`, or a `TimeoutError` after that long."""

    @abstractmethod
    def report(self) -> Report | None:
        """Return the newest one, or None before the first and after `kill`."""

    @abstractmethod
    def kill(self) -> None: ...

    def wait_for(self, reference: Any, *, starting: bool) -> Any:
        while True:
            try:
                with charged_to(None):
                    value = self.get(reference, POLL_SECONDS)
            except TimeoutError:
                if self.killed:  # if its Ray is shutting down, another call would start a new one
                    raise Fault(self.name, WorkerLost("Its process was ended.")) from None
                report = self.report()
                if verdict := self._watch.poll(report.heartbeat if report else None):
                    raise Fault(self.name, WorkerLost(f"It {verdict}.")) from None
                report_progress()  # a worker that waits under a deadline is not itself stuck
            else:
                (self._watch.started if starting else self._watch.progressed)()
                return value


@dataclass(frozen=True)
class _RemoteFuture(Future):
    process: Process
    reference: Any
    starting: bool = False

    def result(self) -> Any:
        return self.process.wait_for(self.reference, starting=self.starting)


@dataclass(frozen=True, eq=False)
class RemoteWorker:
    name: str
    home: Process
    built: Any = None

    def call(self, method: str, *args: Any) -> Future:
        return self.call_for_parts(1, method, *args)[0]

    def call_for_parts(self, parts: int, method: str, *args: Any) -> list[Future]:
        references = self.home.submit("call", self.name, method, *map(_sent, args), results=parts)
        return [_RemoteFuture(self.home, reference) for reference in references]

    def process(self) -> Future:
        return _RemoteFuture(self.home, self.built, starting=True)

    def usage(self) -> Usage | None:
        report = self.home.report()
        return report.usage.get(self.name) if report else None

    def kill(self) -> None:
        if self.home.killed:
            return
        if self.name == self.home.name:
            self.home.killed = True
            self.home.kill()
        else:
            self.home.submit("kill", self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.name, self.home.key, self.home if self.home.travels else None)


def _sent(argument: Any) -> Any:
    if isinstance(argument, _RemoteFuture):
        return argument.reference
    return argument.result() if isinstance(argument, Future) else argument


def _arrived(name: str, key: str, home: Process) -> Worker:
    """Unpickle a handle. In the worker's own process, it becomes the worker."""
    host = Host.current
    return host.workers[name] if host and host.key == key else RemoteWorker(name, home)


class RemoteRuntime:
    """A `Runtime` whose processes come from `start`, given the name of the worker they are for."""

    def __init__(self, start: Callable[[str], Process]) -> None:
        self._start, self._processes = start, dict[str, Process]()

    def spawn(
        self,
        name: str,
        kind: Callable[..., Any],
        *args: Any,
        beside_learner: bool = False,
        **kwargs: Any,
    ) -> RemoteWorker:
        owner = "learner" if beside_learner else name
        if owner not in self._processes or self._processes[owner].killed:
            self._processes[owner] = self._start(owner)
        home = self._processes[owner]
        return RemoteWorker(name, home, *home.submit("build", name, kind, args, kwargs))

    def close(self) -> None:
        for process in self._processes.values():
            RemoteWorker(process.name, process).kill()
