"""Workers that live in the caller's own process, so that each call runs at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rl_cluster.faults.errors import Fault
from rl_cluster.faults.watch import Watch, this_process
from rl_cluster.runtimes.base import Future
from rl_cluster.runtimes.stopwatch import Stopwatch, Usage, charged_to
from rl_repr.envs.exits import exit_as_error


@dataclass(frozen=True)
class Done(Future):
    value: Any
    fault: Fault | None = None

    def result(self) -> Any:
        if self.fault is not None:
            raise self.fault
        return self.value


@dataclass(frozen=True)
class Direct:
    """An object of the driver's own, which is called in the same way as a worker."""

    target: Any

    def call(self, method: str, *args: Any) -> Done:
        try:
            return Done(getattr(self.target, method)(*args))
        except Fault as fault:
            return Done(None, fault)


class InProcessWorker:
    def __init__(self, name: str, runtime: "InProcess", build: Callable[[], Any]) -> None:
        self.name, self.watch, self._runtime = name, Watch(runtime.patience), runtime
        self._stopwatch = Stopwatch()
        built = self._run(build)
        self.watch.started()
        self.target, self._build_fault = built.value, built.fault

    def call(self, method: str, *args: Any) -> Done:
        if self._build_fault is not None:
            return Done(None, self._build_fault)
        values = (arg.result() if isinstance(arg, Future) else arg for arg in args)
        return self._run(lambda: getattr(self.target, method)(*values))

    def call_for_parts(self, parts: int, method: str, *args: Any) -> list[Done]:
        done = self.call(method, *args)
        return [done] * parts if done.fault else list(map(Done, done.value))

    def process(self) -> Done:
        return Done(this_process(), self._build_fault)

    def usage(self) -> Usage | None:
        return None if self.target is None else self._stopwatch.usage()

    def kill(self) -> None:
        if hasattr(self.target, "close"):
            self.call("close")  # it may be too broken to close, which changes nothing
        self.target = None

    def _run(self, work: Callable[[], Any]) -> Done:
        caller, self._runtime.busy = self._runtime.busy, self
        try:
            with charged_to(self._stopwatch), exit_as_error(f"The {self.name}"):
                return Done(work())
        except Exception as error:
            return Done(None, error if isinstance(error, Fault) else Fault(self.name, error))
        finally:
            self._runtime.busy = caller
            self.watch.progressed()


@dataclass
class InProcess:
    """A `Runtime`. `busy` is the worker whose call is running."""

    patience: float
    busy: InProcessWorker | None = None

    def spawn(
        self,
        name: str,
        kind: Callable[..., Any],
        *args: Any,
        beside_learner: bool = False,
        **kwargs: Any,
    ) -> InProcessWorker:
        return InProcessWorker(name, self, partial(kind, *args, **kwargs))
