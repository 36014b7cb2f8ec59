"""What the loop asks of a runtime."""

from typing import Any, Literal, Protocol

Role = Literal["collector", "shard", "learner", "evaluator"]


class Future(Protocol):
    """A call's result. As an argument of another call it stands for its value."""

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the value, or raise what the call raised."""


class Worker(Protocol):
    """A plain object, somewhere. One caller's calls run in order."""

    def call(self, method: str, *args: Any) -> Future: ...

    def call_for_pair(self, method: str, *args: Any) -> tuple[Future, Future]:
        """Split a method's two results, so that the large one need not pass the driver."""


class Runtime(Protocol):
    def spawn(self, role: Role, kind: type, *args: Any, **kwargs: Any) -> Worker:
        """Build `kind(*args, **kwargs)` where that role belongs."""
