"""A run's rounds, which follow from its settings alone."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from rl_repr.agents.ppo.config import PPOConfig
from rl_repr.config import Config

# A slice of pretraining takes about as long as a few rounds.
_PAIRS_PER_SLICE = 8192


class Position(NamedTuple):
    """A boundary in a run.

    Attributes:
        pretrained: The updates that TempAl's pretraining has made.
        replay_from: The step before which replay holds nothing, if it was not saved.
    """

    steps: int = 0
    pretrained: int = 0
    replay_from: int = 0

    def ends(self, config: Config) -> bool:
        return self.steps == config.steps and not pretraining_slices(
            config, self.steps, self.pretrained
        )


START = Position()


class Round(NamedTuple):
    """The run's steps before and after one round, and the updates that the round owes."""

    start: int
    stop: int
    updates: int

    def passes_multiple_of(self, period: int) -> bool:
        """False if `period` is 0."""
        return period > 0 and self.stop // period > self.start // period


def rounds(config: Config, position: Position = START) -> Iterator[Round]:
    """The rounds left. The last is cut short to meet the budget; a larger budget completes it."""
    start, empty = position.steps, position.replay_from
    while start < config.steps:
        stop = min(start - start % config.round_size + config.round_size, config.steps)
        yield Round(
            start, stop, updates_by(config, stop - empty) - updates_by(config, start - empty)
        )
        start = stop


def updates_by(config: Config, steps: int) -> int:
    """The agent's updates in the run's first `steps` steps."""
    agent, learning = config.agent, max(steps - config.warmup_steps, 0)
    if isinstance(agent, PPOConfig):  # a partial rollout teaches nothing
        return learning // config.round_size * agent.epochs * agent.batches(config.round_size)
    # Fractions of an update carry over, so the replay ratio is exact.
    return int(learning * Fraction(str(agent.updates_per_step)))


def pretraining_slices(config: Config, steps: int, done: int) -> list[int]:
    """The updates in each slice of pretraining that is left, once TempAl's random phase is over."""
    tempal = config.history
    if not (tempal and tempal.pretrains and tempal.random_steps <= steps):
        return []
    total, size = tempal.pretraining_updates, _PAIRS_PER_SLICE // tempal.pairs
    return [min(size, total - start) for start in range(done, total, size)]
