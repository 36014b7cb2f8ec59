"""A run's rounds, which follow from its settings alone."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from rl_repr.config import Config


class Round(NamedTuple):
    """The run's steps before and after one round, and the updates that the round owes."""

    start: int
    stop: int
    updates: int

    def passes_multiple_of(self, period: int) -> bool:
        """False if `period` is 0."""
        return period > 0 and self.stop // period > self.start // period


def rounds(config: Config) -> Iterator[Round]:
    """Every round. Fractions of an update carry over, so the replay ratio is exact."""
    ratio = Fraction(str(config.agent.updates_per_step))

    def updates_by(steps: int) -> int:
        return int(max(steps - config.replay.warmup_steps, 0) * ratio)

    size = config.envs * config.steps_per_round
    for start in range(0, config.steps, size):
        stop = min(start + size, config.steps)
        yield Round(start, stop, updates_by(stop) - updates_by(start))
