"""A run's rounds, which follow from its settings alone."""

from collections.abc import Iterator
from typing import NamedTuple

from rl_repr.config import Phase, RunConfig

_UPDATES_ON_A_DATASET = 10  # in one round


class Position(NamedTuple):
    """A point between rounds, or between slices of pretraining, at which a run can be saved.

    Attributes:
        pretrained: The updates that the agent's phases have made.
        replay_from: The step before which replay holds nothing, if it was not saved.
    """

    steps: int = 0
    pretrained: int = 0
    replay_from: int = 0

    def ends(self, config: RunConfig) -> bool:
        return self.steps == config.steps and not pretraining_slices(config, self)


START = Position()


class Round(NamedTuple):
    """The run's steps before and after one round, and the updates that the round owes."""

    start: int
    stop: int
    updates: int

    def passes_multiple_of(self, period: int) -> bool:
        """False if `period` is 0."""
        return period > 0 and self.stop // period > self.start // period


def next_multiple(steps: int, period: int) -> int:
    return steps - steps % period + period


def rounds(config: RunConfig, position: Position = START) -> Iterator[Round]:
    """The rounds left. The last is cut short to meet the budget; a larger budget completes it."""
    start, empty = position.steps, position.replay_from
    size = _UPDATES_ON_A_DATASET if config.data else config.round_size
    while start < config.steps:
        stop = min(next_multiple(start, size), config.steps)
        yield Round(start, stop, config.updates_by(stop - empty) - config.updates_by(start - empty))
        start = stop


class Slice(NamedTuple):
    """Some updates of a phase, and how many the phase has made once they are over."""

    phase: Phase
    updates: int
    done: int


def pretraining_slices(config: RunConfig, position: Position) -> list[Slice]:
    """What is left of each phase whose steps have been taken."""
    slices, steps, made = [], position.steps - position.replay_from, position.pretrained
    for phase, due_at in config.phases:
        if steps < due_at:
            break
        for start in range(max(made, 0), phase.updates, phase.updates_per_slice):
            done = min(start + phase.updates_per_slice, phase.updates)
            slices.append(Slice(phase, done - start, done))
        made -= phase.updates
    return slices
