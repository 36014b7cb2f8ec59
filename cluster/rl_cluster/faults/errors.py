"""The errors by which a runtime reports that a worker has failed."""

import pickle
import traceback
from typing import Any

import cloudpickle


class WorkerLost(RuntimeError):
    """A worker's process died, froze, or stopped making progress."""


class Fault(Exception):
    """A call to a worker failed.

    Attributes:
        worker: The worker's name, such as "collector 1".
        error: What it raised, with its traceback, or a `WorkerLost`.
    """

    def __init__(self, worker: str, error: Exception) -> None:
        super().__init__(worker, error)
        self.worker, self.error = worker, error

    @property
    def role(self) -> str:
        return self.worker.partition(" ")[0]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling drops a traceback, so it goes to another process as text."""
        error, text = self.error, "".join(traceback.format_exception(self.error))
        try:
            pickle.loads(cloudpickle.dumps(error))
        except Exception:  # such as one whose class takes other arguments than it keeps
            error = RuntimeError(f"{type(error).__name__}: {error}")
        return _arrived, (self.worker, error, text)


def _arrived(worker: str, error: Exception, text: str) -> Fault:
    error.__cause__ = RuntimeError(f"In the {worker}:\n{text}")
    return Fault(worker, error)
