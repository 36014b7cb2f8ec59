"""Sampling slots in proportion to their masses."""

import numpy as np

# A numpy call costs about the same for 2 children as for 32, so a wide tree is a fast one.
_FANOUT = 32


class SumTree:
    """A tree of non-negative masses. Sums are recomputed, so rounding errors never build up."""

    def __init__(self, slots: int) -> None:
        self._levels: list[np.ndarray] = []  # each [parents, _FANOUT], leaves first
        while not self._levels or slots > 1:
            slots = -(-slots // _FANOUT)
            self._levels.append(np.zeros((slots, _FANOUT)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        return self._levels[0].ravel()[slots]

    def __setitem__(self, slots: np.ndarray, masses: np.ndarray | float) -> None:
        for level in self._levels:
            level.ravel()[slots] = masses
            slots = slots // _FANOUT
            masses = level[slots].sum(axis=1)

    def find(self, targets: np.ndarray) -> np.ndarray:
        """Find the slot where the running sum passes each of [B] targets. It is never empty."""
        rows = np.arange(len(targets))
        nodes = np.zeros(len(targets), np.int64)
        running = np.zeros((len(targets), _FANOUT + 1))
        for level in reversed(self._levels):
            np.cumsum(level[nodes], axis=1, out=running[:, 1:])
            # Rounding can leave a target at or past its node's sum.
            targets = np.minimum(targets, np.nextafter(running[:, -1], 0))
            children = (running[:, 1:] > targets[:, None]).argmax(axis=1)
            targets = targets - running[rows, children]
            nodes = nodes * _FANOUT + children
        return nodes
