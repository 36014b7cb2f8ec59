"""What the loop asks of a runtime."""

from typing import Any, Protocol

from rl_cluster.runtimes.stopwatch import Usage


class Future(Protocol):
    """A call's result. As an argument of another call it stands for its value."""

    def result(self) -> Any:
        """Wait for the value for as long as its worker makes progress, or raise a `Fault`."""


class Worker(Protocol):
    """A plain object, somewhere. One caller's calls run in order."""

    name: str

    def call(self, method: str, *args: Any) -> Future: ...

    def call_for_pair(self, method: str, *args: Any) -> tuple[Future, Future]:
        """Split a method's two results, so that the large one need not pass the driver."""

    def process(self) -> Future:
        """Its `host` and `pid`, once it is built."""

    def usage(self) -> Usage | None:
        """As of its last pulse; None before the first and once it is killed. Never waits for it."""

    def kill(self) -> None:
        """End it, whatever state it is in."""


class Runtime(Protocol):
    def spawn(self, name: str, kind: type, *args: Any, **kwargs: Any) -> Worker:
        """Build `kind(*args, **kwargs)` where it belongs. Its name starts with its role."""
