"""The errors by which a runtime reports that a worker has failed."""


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
