"""Playing for a dataset, at random or with a run's policy."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from rl_actors.actor import THREADS, renderer_in_use
from rl_actors.renderer import check_renderer
from rl_repr.agents.policy import Exploration, Player
from rl_repr.agents.registry import build_policy
from rl_repr.compute.hardware import use_threads
from rl_repr.compute.seeding import draw_seed, stream
from rl_repr.config import RunConfig
from rl_repr.datasets import Rows, parquet
from rl_repr.datasets.base import state_columns
from rl_repr.envs import EnvConfig, EnvSpec
from rl_repr.envs.base import Action, Outcome, TrueState
from rl_repr.envs.group import EnvGroup, Step
from rl_repr.experience import Weights

# A part is held in memory, and a reader parses its whole footer to get at any row.
_MOST_ROWS, _MOST_BYTES = 2048, 2**25


class Behaviour(NamedTuple):
    """A run's policy after its `steps`, and the chance of a random action in its place."""

    run: RunConfig
    weights: Weights
    steps: int
    epsilon: float


class Recorded(NamedTuple):
    """One Parquet file, with its number of rows and of the games that end in it."""

    data: bytes
    rows: int
    games: int


class _Row(NamedTuple):
    frame: np.ndarray
    state: TrueState
    game: int
    age: int
    action: Any
    reward: float = 0
    terminal: bool = False
    last: bool = False


class _Observed(EnvGroup):
    """One environment, whose true state is kept from before it resets."""

    reached: TrueState

    def true_state(self) -> TrueState:
        return self._envs[0].true_state()

    def _record(self, row: int, outcome: Outcome) -> Step:
        self.reached = self.true_state()
        return super()._record(row, outcome)


class DatasetCollector:
    """Call `begin`, then `next_part` until it returns None.

    An environment's play follows from the seed and its id, and not from who hosts it.
    """

    _envs: _Observed | None = None

    def __init__(
        self,
        env: EnvConfig,
        spec: EnvSpec,
        seed: int,
        behaviour: Behaviour | None,
        *,
        renderer: str | None = None,
    ) -> None:
        if renderer is not None:
            check_renderer(renderer)
        self._env, self._spec, self._seed, self._behaviour = env, spec, seed, behaviour
        if behaviour is not None:
            self._policy = build_policy(behaviour.run, spec)
            self._policy.load(behaviour.weights)

    def renderer(self) -> str | None:
        return renderer_in_use(self._env).get("renderer")

    def begin(self, env_id: int, steps: int) -> None:
        self.close()
        self._envs = _Observed(self._env, [draw_seed(stream(self._seed, "dataset env", env_id))])
        self._env_id, self._rows = env_id, self._play(self._envs, env_id, steps)

    def next_part(self) -> Recorded | None:
        use_threads(THREADS)
        most = min(_MOST_ROWS, max(_MOST_BYTES // self._spec.frame_bytes, 1))
        if not (rows := list(islice(self._rows, most))):
            return None
        data = parquet.encode(self._as_columns(rows), self._env_id)
        return Recorded(data, len(rows), sum(row.last for row in rows))

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()
            self._envs = None

    def _play(self, envs: _Observed, env_id: int, steps: int) -> Iterator[_Row]:
        rng, behaviour = stream(self._seed, "dataset actions", env_id), self._behaviour
        if behaviour is not None:
            noise = stream(self._seed, "dataset policy", env_id)
            player = Player(self._policy, 1, Exploration(noise, False, behaviour.steps))
        game = 0
        for left in reversed(range(steps)):
            frame, state = envs.stacks[0, -1, ...].copy(), envs.true_state()
            mask = None if envs.masks is None else envs.masks[0]
            action: Action = self._spec.random_action(rng, mask)
            if behaviour is not None:  # it acts at every step, to keep its memory current
                chosen = player.act(envs.stacks, envs.first, envs.masks)[0][0]
                action = action if rng.random() < behaviour.epsilon else chosen
            step = envs.step(0, action)
            yield _Row(frame, state, game, step.age, action, step.reward, step.terminal)
            if step.game is not None or not left:
                nothing = np.zeros_like(action)
                yield _Row(step.frame, envs.reached, game, step.age + 1, nothing, last=True)
                game += 1

    def _as_columns(self, rows: list[_Row]) -> Rows:
        frames, states, games, ages, actions, rewards, terminal, last = zip(*rows, strict=True)
        return Rows(
            frames=np.stack(frames),
            actions=np.array(actions, np.float32 if self._spec.continuous else np.int64),
            rewards=np.array(rewards, np.float32),
            terminal=np.array(terminal),
            last=np.array(last),
            ages=np.array(ages, np.int32),
            state=state_columns(states),
            games=np.array(games),
        )
