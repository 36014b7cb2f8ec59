"""A run's rounds, which follow from its settings alone."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from rl_repr.agents.ppo.config import PPOConfig
from rl_repr.config import Config

# A slice of pretraining takes about as long as a few rounds.
_PAIRS_PER_SLICE = 8192


class Round(NamedTuple):
    """The run's steps before and after one round, and the updates that the round owes."""

    start: int
    stop: int
    updates: int

    def passes_multiple_of(self, period: int) -> bool:
        """False if `period` is 0."""
        return period > 0 and self.stop // period > self.start // period


def rounds(config: Config) -> Iterator[Round]:
    """Every round; the last is cut short to meet the budget."""
    for start in range(0, config.steps, config.round_size):
        stop = min(start + config.round_size, config.steps)
        yield Round(start, stop, updates_by(config, stop) - updates_by(config, start))


def updates_by(config: Config, steps: int) -> int:
    """The agent's updates in the run's first `steps` steps."""
    agent, learning = config.agent, max(steps - config.warmup_steps, 0)
    if isinstance(agent, PPOConfig):  # a partial rollout teaches nothing
        return learning // config.round_size * agent.epochs * agent.batches(config.round_size)
    # Fractions of an update carry over, so the replay ratio is exact.
    return int(learning * Fraction(str(agent.updates_per_step)))


def pretraining_after(config: Config, round_: Round) -> list[int]:
    """The updates in each slice of pretraining, if this round ends TempAl's random phase."""
    tempal = config.history
    if not (tempal and tempal.pretrains and round_.start < tempal.random_steps <= round_.stop):
        return []
    total, size = tempal.pretraining_updates, _PAIRS_PER_SLICE // tempal.pairs
    return [min(size, total - done) for done in range(0, total, size)]
