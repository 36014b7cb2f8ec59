"""Playing the training environments."""

from dataclasses import dataclass

import numpy as np

from rl_actors.actor import THREADS, Actor
from rl_repr.agents.base import Decision, Policy
from rl_repr.config import Config
from rl_repr.envs import EnvSpec
from rl_repr.envs.group import EnvGroup, Game, Step
from rl_repr.experience import Chunk
from rl_repr.hardware import use_threads
from rl_repr.seeding import draw_seed, stream
from rl_repr.weights import Weights


@dataclass(frozen=True)
class Collected:
    """A round's report: the version of the weights that played, their steps, and games ended."""

    version: int
    steps: int
    games: list[Game]


class Collector(Actor):
    """Hosts whole groups. Their random streams follow from their ids, not from this host.

    Args:
        steps: Those that the run has already taken. Its games are new ones all the same.
    """

    def __init__(self, config: Config, spec: EnvSpec, group_ids: range, steps: int = 0) -> None:
        super().__init__(config, spec)
        self._groups = [_Group(config, self._policy, group_id, steps) for group_id in group_ids]
        self._steps = steps

    def collect(self, weights: Weights, steps: int) -> tuple[list[Chunk], Collected]:
        """Play this collector's share of the run's steps, until `steps` have been taken in all."""
        use_threads(THREADS)
        self._policy.load(weights)
        starts, stops = (self._config.stream_lengths(total) for total in (self._steps, steps))
        self._steps = steps
        chunks, games = [], []
        for group in self._groups:
            for row, played in enumerate(group.play(starts, stops)):
                if played:
                    env_id = group.env_ids[row]
                    chunks.append(_chunk(env_id, int(starts[env_id]), weights.version, row, played))
                    games += [step.game for _, step in played if step.game is not None]
        return chunks, Collected(weights.version, sum(len(chunk.ages) for chunk in chunks), games)

    def close(self) -> None:
        for group in self._groups:
            group.envs.close()


class _Group:
    def __init__(self, config: Config, policy: Policy, group_id: int, since: int) -> None:
        self._all_envs = config.envs
        self.env_ids = config.envs_of(range(group_id, group_id + 1))
        seeds = [draw_seed(stream(config.seed, "env", env_id, since)) for env_id in self.env_ids]
        self.envs = EnvGroup(config.env, seeds, config.frames_seen)
        self._player = policy.player(stream(config.seed, "policy", group_id, since), training=True)

    def play(self, starts: np.ndarray, stops: np.ndarray) -> list[list[tuple[Decision, Step]]]:
        """Each row's steps, given every environment's stream length before and after."""
        played: list[list[tuple[Decision, Step]]] = [[] for _ in self.env_ids]
        # A budget that ends within a round leaves the lowest ids one step ahead.
        for tick in range(starts[self.env_ids[-1]], stops[self.env_ids[0]]):
            decision = self._player.act(self.envs.stacks, tick * self._all_envs)
            rows = [row for row, id_ in enumerate(self.env_ids) if starts[id_] <= tick < stops[id_]]
            steps = self.envs.step_together(rows, decision.actions[rows])
            for row, step in zip(rows, steps, strict=True):
                played[row].append((decision, step))
        return played


def _chunk(
    env_id: int, first_step: int, version: int, row: int, played: list[tuple[Decision, Step]]
) -> Chunk:
    decisions, steps = zip(*played, strict=True)
    return Chunk(
        env_id=env_id,
        first_step=first_step,
        version=version,
        frames=np.stack([step.frame for step in steps]),
        openings={i: step.opening for i, step in enumerate(steps) if step.opening is not None},
        actions=np.array([decision.actions[row] for decision in decisions]),
        rewards=np.array([step.reward for step in steps], np.float32),
        terminal=np.array([step.terminal for step in steps]),
        ages=np.array([step.age for step in steps], np.int32),
        extras={
            name: np.array([decision.extras[name][row] for decision in decisions])
            for name in decisions[0].extras
        },
    )
