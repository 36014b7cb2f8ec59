"""Playing the training environments."""

from dataclasses import dataclass

import numpy as np

from rl_actors.actor import THREADS, Actor
from rl_repr.agents.policy import Exploration, Player, Policy
from rl_repr.compute.hardware import use_threads
from rl_repr.compute.seeding import draw_seed, stream
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.envs.group import Game, Step
from rl_repr.envs.journal import JournaledGroup
from rl_repr.experience import MASK, NEXT_MASK, Chunk, Weights, under, within

# Where some groups stand, by their ids: their games, their policy's state and its random streams.
Bookmarks = dict[int, dict[str, np.ndarray]]
# A step, with the action that made it and the policy's extras.
_Played = tuple[Step, np.ndarray, dict[str, np.ndarray]]


@dataclass(frozen=True)
class Collected:
    """A round's report: the version of the weights that played, their steps, and games ended.

    Attributes:
        unrepeated: The environments that did not come back to their bookmarks.
    """

    version: int
    steps: int
    games: list[Game]
    unrepeated: int = 0


class Collector(Actor):
    """Hosts whole groups. Their random streams follow from their ids, not from this host.

    Args:
        steps: Those that the run has already taken.
    """

    def __init__(
        self,
        config: RunConfig,
        spec: EnvSpec,
        group_ids: range,
        steps: int = 0,
        *,
        renderer: str | None = None,
    ) -> None:
        super().__init__(config, spec, renderer=renderer)
        self._groups = [_Group(config, self._policy, group_id) for group_id in group_ids]
        self._steps, self._begun = steps, False
        if not steps:
            self._begin({})

    def collect(
        self, weights: Weights, steps: int, bookmarks: Bookmarks | None = None
    ) -> tuple[list[Chunk], Collected, Bookmarks]:
        """Play this collector's share of the run's steps, until `steps` have been taken in all.

        Args:
            bookmarks: For the first call, those that any collectors made at the step that this one
                takes over from. Without them it starts new games.
        """
        use_threads(THREADS)
        unrepeated = 0 if self._begun else self._begin(bookmarks or {})
        self._policy.load(weights)
        starts, stops = (self._config.stream_lengths(total) for total in (self._steps, steps))
        self._steps = steps
        chunks, games = [], []
        for group in self._groups:
            for row, played in enumerate(group.play(starts, stops)):
                if played:
                    env_id = group.env_ids[row]
                    chunks.append(_chunk(env_id, int(starts[env_id]), weights.version, played))
                    games += [step.game for step, _, _ in played if step.game is not None]
        taken = sum(len(chunk.ages) for chunk in chunks)
        reached = {group.id: group.bookmark() for group in self._groups}
        return chunks, Collected(weights.version, taken, games, unrepeated), reached

    def close(self) -> None:
        for group in self._groups:
            group.envs.close()

    def _begin(self, bookmarks: Bookmarks) -> int:
        self._begun = True
        return sum(group.begin(self._steps, bookmarks.get(group.id)) for group in self._groups)


class _Group:
    def __init__(self, config: RunConfig, policy: Policy, group_id: int) -> None:
        self.id, self._config, self._policy = group_id, config, policy
        self.env_ids = config.envs_of(range(group_id, group_id + 1))
        self.envs = JournaledGroup(config.env, self._seeds(since=0))

    def begin(self, since: int, bookmark: dict[str, np.ndarray] | None) -> int:
        """Go to the bookmark, or else to new games. Return how many environments did not repeat."""
        self._exploration = Exploration(stream(self._config.seed, "policy", self.id, since), True)
        self._player, unrepeated = Player(self._policy, len(self.env_ids), self._exploration), 0
        if bookmark:
            self._exploration.restore(bookmark)
            self._player.restore(bookmark)
        for row, seed in enumerate(self._seeds(since)):
            if not (bookmark and self.envs.repeat(row, within(bookmark, f"env {row}"))):
                self.envs.begin(row, seed)
                unrepeated += bool(bookmark)
        return unrepeated

    def bookmark(self) -> dict[str, np.ndarray]:
        arrays = self._exploration.save() | self._player.save()
        for row in range(len(self.env_ids)):
            arrays |= under(f"env {row}", self.envs.bookmark(row))
        return arrays

    def _seeds(self, since: int) -> list[int]:
        return [
            draw_seed(stream(self._config.seed, "env", env_id, since)) for env_id in self.env_ids
        ]

    def play(self, starts: np.ndarray, stops: np.ndarray) -> list[list[_Played]]:
        """Each row's steps, given every environment's stream length before and after."""
        played: list[list[_Played]] = [[] for _ in self.env_ids]
        # A budget that ends within a round leaves the lowest ids one step ahead.
        for tick in range(starts[self.env_ids[-1]], stops[self.env_ids[0]]):
            self._exploration.steps = tick * self._config.envs
            envs, before = self.envs, self._player.state
            actions, extras = self._player.act(envs.stacks, envs.first, envs.masks)
            if envs.masks is not None:
                extras[MASK] = envs.masks.copy()
            rows = [row for row, id_ in enumerate(self.env_ids) if starts[id_] <= tick < stops[id_]]
            if len(rows) < len(self.env_ids):
                self._player.rewind(before, except_for=rows)
            for row, step in zip(rows, envs.step_together(rows, actions[rows]), strict=True):
                own = {name: values[row] for name, values in extras.items()}
                if step.next_mask is not None:
                    own[NEXT_MASK] = step.next_mask
                played[row].append((step, actions[row], own))
        return played


def _chunk(env_id: int, first_step: int, version: int, played: list[_Played]) -> Chunk:
    steps, actions, extras = zip(*played, strict=True)
    return Chunk(
        env_id=env_id,
        first_step=first_step,
        version=version,
        frames=np.stack([step.frame for step in steps]),
        openings={i: step.opening for i, step in enumerate(steps) if step.opening is not None},
        actions=np.array(actions),
        rewards=np.array([step.reward for step in steps], np.float32),
        terminal=np.array([step.terminal for step in steps]),
        ages=np.array([step.age for step in steps], np.int32),
        extras={name: np.array([one[name] for one in extras]) for name in extras[0]},
    )
