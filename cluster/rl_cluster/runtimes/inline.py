"""Every role in this process, each call made at once: for debuggers, and hosts without Ray."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from rl_cluster.runtimes.base import Role, Runtime
from rl_repr.hardware import use_threads


@dataclass(frozen=True)
class _Done:
    value: Any

    def result(self, timeout: float | None = None) -> Any:
        return self.value


@dataclass(frozen=True)
class _InlineWorker:
    target: object

    def call(self, method: str, *args: Any) -> _Done:
        values = (arg.value if isinstance(arg, _Done) else arg for arg in args)
        return _Done(getattr(self.target, method)(*values))

    def call_for_pair(self, method: str, *args: Any) -> tuple[_Done, _Done]:
        first, second = self.call(method, *args).value
        return _Done(first), _Done(second)


class _InlineRuntime:
    def spawn(self, role: Role, kind: type, *args: Any, **kwargs: Any) -> _InlineWorker:
        return _InlineWorker(kind(*args, **kwargs))


@contextmanager
def inline_runtime() -> Iterator[Runtime]:
    """Roles set torch's thread count; the caller gets its own back."""
    threads = torch.get_num_threads()
    try:
        yield _InlineRuntime()
    finally:
        use_threads(threads)
