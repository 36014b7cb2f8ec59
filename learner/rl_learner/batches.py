"""A round's batches, fetched ahead of their updates by a fixed amount."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from rl_repr.experience import Clips, Draw


class Replay(Protocol):
    """What the learner needs from replay."""

    def advance(self, lengths: np.ndarray) -> None: ...

    def draw(self, count: int, beta: float) -> Draw: ...

    def fetch(self, draws: Sequence[Draw]) -> Callable[[], list[Clips[np.ndarray]]]: ...

    def update(self, draw: Draw, priorities: np.ndarray) -> None: ...


def batches(
    replay: Replay,
    *,
    count: int,
    size: int,
    beta: float,
    prefetch: int,
    before_draws: Callable[[], None] = lambda: None,
) -> Iterator[tuple[Draw, Clips[np.ndarray]]]:
    """Yield `count` batches.

    With `prefetch` 0 each is drawn after the one before has been learnt from. Otherwise they are
    drawn in blocks of `prefetch`, and one block travels while another is in use. Either way the
    order of draws and priority updates never depends on timing.
    """
    block = max(prefetch, 1)
    requests: list[tuple[list[Draw], Callable[[], list[Clips[np.ndarray]]]]] = []
    while count or requests:
        while count and len(requests) < (2 if prefetch else 1):
            before_draws()
            draws = [replay.draw(size, beta) for _ in range(min(block, count))]
            requests.append((draws, replay.fetch(draws)))
            count -= len(draws)
        draws, wait = requests.pop(0)
        yield from zip(draws, wait(), strict=True)
