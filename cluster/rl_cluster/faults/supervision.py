"""Deciding which faults a run recovers from, and which end it."""

from collections import Counter

from rl_cluster.faults.errors import Fault, WorkerLost
from rl_cluster.faults.interruption import StopRequest
from rl_repr.errors import BadData, ConfigError, Diverged

_MOST_ALIKE = 3  # errors of one type from one role
_MOST_IN_A_ROW = 6  # losses of one worker while the run gets no further; a node may take many
_LOSSES_BY_CHANCE = 2


class Supervisor:
    """Counts the faults of one `train` or `resume`."""

    def __init__(self, stop: StopRequest | None = None) -> None:
        self._stop = stop
        self._alike: Counter[tuple[str, type]] = Counter()
        self._furthest: tuple[int, ...] = ()
        self._in_a_row: Counter[str] = Counter()
        self._errors_in_a_row: Counter[str] = Counter()

    def reached(self, *progress: int) -> None:
        """Note how far the run is. Repeating steps after a rollback does not count as progress."""
        if progress > self._furthest:
            self._furthest, self._in_a_row, self._errors_in_a_row = progress, Counter(), Counter()

    def recurs(self, fault: Fault) -> bool:
        """Whether that worker has failed too often at this point for chance to explain it."""
        name = fault.worker
        return self._errors_in_a_row[name] > 1 or self._in_a_row[name] > _LOSSES_BY_CHANCE

    def allow(self, fault: Fault) -> None:
        """Return if the run may recover from this fault; else raise what the worker raised."""
        if self._stop:  # the signal has reached the workers too
            self._stop.leave()
        error = fault.error
        if isinstance(error, ConfigError | BadData | Diverged):
            raise error from error.__cause__
        if isinstance(error, WorkerLost):
            self._in_a_row[fault.worker] += 1
            if self._in_a_row[fault.worker] >= _MOST_IN_A_ROW:
                raise WorkerLost(
                    f"The {fault.worker} was lost {_MOST_IN_A_ROW} times while the run got no "
                    f"further. {error} If it was only slow, raise --patience."
                ) from error
            return
        self._errors_in_a_row[fault.worker] += 1
        # A new collector repeats the old one's game, so it is bound to meet that game's error.
        if (fault.role, self._errors_in_a_row[fault.worker]) != ("collector", 2):
            self._alike[fault.role, type(error)] += 1
        if self._alike[fault.role, type(error)] >= _MOST_ALIKE:
            error.add_note(f"A {fault.role} raised such an error {_MOST_ALIKE} times.")
            raise error from error.__cause__


def cause(error: BaseException) -> str:
    """An error in one line."""
    return str(error) if isinstance(error, WorkerLost) else f"{type(error).__name__}: {error}"
