"""The interface through which the driver starts workers and calls them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from rl_cluster.runtimes.stopwatch import Usage


class Future(ABC):
    """The result of a call. Passed as an argument of another call, it stands for its value."""

    @abstractmethod
    def result(self) -> Any:
        """Wait for the value for as long as its worker makes progress, or raise a `Fault`."""


class Callee(Protocol):
    def call(self, method: str, *args: Any) -> Future: ...


class Worker(Callee, Protocol):
    """A plain object in this process or another. One caller's calls run in order.

    Passed to a worker in its own process, it is called there like a function.
    """

    @property
    def name(self) -> str: ...

    def call_for_parts(self, parts: int, method: str, *args: Any) -> Sequence[Future]:
        """Split a method's results, so that the large ones need not pass the driver."""

    def process(self) -> Future:
        """Return its `host` and `pid`, which arrive once it has been built."""

    def usage(self) -> Usage | None:
        """Return its usage at its last heartbeat, or None if it has not started or was killed."""

    def kill(self) -> None:
        """End the worker, whatever state it is in. The learner takes those beside it along."""


class Runtime(Protocol):
    def spawn(
        self,
        name: str,
        kind: Callable[..., Any],
        *args: Any,
        beside_learner: bool = False,
        **kwargs: Any,
    ) -> Worker:
        """Build `kind(*args, **kwargs)` where it belongs. Its name starts with its role.

        Args:
            beside_learner: It shares the learner's process, and has none of its own.
        """
