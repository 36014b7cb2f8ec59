"""The learners beyond the first. The loop never calls them, so threads wait for their faults."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

from rl_cluster.faults.errors import Fault, WorkerLost
from rl_cluster.runtimes.base import Worker
from rl_repr.compute.shares import LearnerLost

_SECONDS_TO_TELL = 5  # for a learner's own fault to arrive, once the others have missed it


class _NodeAddress:
    """It arrives in a Ray actor as the address of that actor's node."""

    def __reduce__(self) -> tuple[Any, ...]:
        from ray.util import get_node_ip_address  # a local run must not need Ray

        return get_node_ip_address, ()


class Followers:
    """If one fails, the first learner is killed, since it would wait for that one for ever."""

    def __init__(self, first: Worker, workers: Sequence[Worker]) -> None:
        self._first, self.workers = first, workers
        self._fault: Fault | None = None
        self._folder: TemporaryDirectory[str] | None = None
        self._failed, self._dismissed = threading.Event(), threading.Event()

    def join(self, *, on_a_cluster: bool) -> None:
        # It must last as long as the team, since NCCL meets only at its first exchange.
        self._folder = TemporaryDirectory(prefix="rl-repr-", ignore_cleanup_errors=True)
        place = (_NodeAddress(), None) if on_a_cluster else ("127.0.0.1", self._folder.name)
        meeting = self._first.call("invite", *place).result()
        for worker in self.workers:
            threading.Thread(target=self._follow, args=[worker, meeting], daemon=True).start()
        self._first.call("join", meeting).result()

    def cause_of(self, fault: Fault) -> Fault:
        """The fault of a follower that was behind this one, if there is any."""
        if isinstance(fault.error, LearnerLost):
            self._failed.wait(_SECONDS_TO_TELL)
        if isinstance((fault := self._fault or fault).error, LearnerLost):
            return Fault(fault.worker, WorkerLost(f"It lost the other learners: {fault.error}"))
        return fault

    def dismiss(self) -> None:
        self._dismissed.set()
        if self._folder is not None:
            self._folder.cleanup()

    def _follow(self, worker: Worker, meeting: object) -> None:
        with suppress(Exception):  # when the run is over, its runtime may raise anything
            try:
                worker.call("join", meeting).result()
            except Fault as fault:
                missed = isinstance(fault.error, LearnerLost)  # so another is probably to blame
                if not self._dismissed.wait(2 * _SECONDS_TO_TELL * missed):
                    self._fault = self._fault or fault
                    self._failed.set()
                    self._first.kill()
