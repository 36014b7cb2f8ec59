"""Scoring a policy on whole games, apart from training."""

from typing import Any

import numpy as np

from rl_actors.actor import THREADS, Actor
from rl_repr.agents.policy import Exploration, Player
from rl_repr.compute.hardware import use_threads
from rl_repr.compute.seeding import draw_seed, stream
from rl_repr.envs.group import Camera, EnvGroup, Game, mean_info
from rl_repr.experience import Weights

_TICKS_PER_SLICE = 100


class Evaluator(Actor):
    """Call `start`, then `play` until every game is over, then `score`.

    Each evaluation has fresh games and its own random streams, so its result depends on the
    weights, the seed and the number of games alone.
    """

    _envs: EnvGroup | None = None

    def start(
        self, weights: Weights, steps: int, episodes: int, seed: int, camera: Camera | None = None
    ) -> None:
        """Begin with the weights of the run's step `steps`. `camera` is shown the first game."""
        self.close()
        self._policy.load(weights)
        count = min(self._config.eval.envs, episodes)
        seeds = [draw_seed(stream(seed, "evaluation env", row)) for row in range(count)]
        self._envs = EnvGroup(self._config.env, seeds, camera=camera)
        exploration = Exploration(stream(seed, "evaluation policy"), False, steps)
        self._player, self._rows = Player(self._policy, count, exploration), list(range(count))
        # Taking the first games to finish would favour short ones.
        self._quotas = [len(range(row, episodes, count)) for row in range(count)]
        self._games: list[list[Game]] = [[] for _ in range(count)]
        self._seed = seed

    def play(self) -> int:
        """Play for a short while, and return the number of games over so far."""
        assert self._envs is not None
        use_threads(THREADS)
        for _ in range(_TICKS_PER_SLICE):
            if not (rows := self._rows):
                break
            masks = None if self._envs.masks is None else self._envs.masks[rows]
            actions, _ = self._player.act(self._envs.stacks[rows], self._envs.first[rows], masks)
            for row, step in zip(rows, self._envs.step_together(rows, actions), strict=True):
                if step.game is not None:
                    self._games[row].append(step.game)
            self._rows = [row for row in rows if len(self._games[row]) < self._quotas[row]]
            if self._rows != rows:
                self._player.keep([rows.index(row) for row in self._rows])
        return sum(map(len, self._games))

    def score(self) -> dict[str, Any]:
        """The raw returns, with everything needed to compare them."""
        games = [game for row in self._games for game in row]
        returns = [game.score for game in games]
        env, info = self._config.env, mean_info(games)
        return {
            "mean": float(np.mean(returns)),
            "std": float(np.std(returns)),
            "returns": returns,
            "episodes": len(games),
            "capped": sum(game.capped for game in games),
            **({"info": info} if info else {}),
            "seed": self._seed,
            **self._policy.evaluation_settings(),
            "protocol": env.model_dump(exclude=set(env.unused())),
        }

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()
            self._envs = None
