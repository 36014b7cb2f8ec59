"""What an environment pays without looking: random play, and the best constant action.

    python benchmarks/blind_play.py der KungFuMaster --games 30

The recipe gives the protocol. The best action is picked on a few games and scored on new ones, so
that luck in picking does not raise its score. Continuous actions are tried at −1, 0 and 1.
"""

import argparse
import json
from collections.abc import Callable
from contextlib import closing
from itertools import product
from statistics import fmean, pstdev

import numpy as np

from rl_repr.envs import Env, make_env
from rl_repr.envs.base import Action
from rl_repr.recipes.resolution import resolve
from rl_repr.settings import documents

GAMES_TO_PICK = 3


def scores(env: Env, choose: Callable[[], Action], games: int, seed: int) -> list[float]:
    found = []
    for game in range(games):
        env.reset(seed if game == 0 else None)
        found.append(0.0)
        while True:
            step = env.step(choose())
            found[-1] += step.reward
            if step.terminated or step.truncated:
                break
    return found


def measure(env: Env, games: int) -> dict[str, object]:
    rng, size = np.random.default_rng(0), env.spec.actions
    constants: list[Action] = list(range(size))
    if env.spec.continuous:
        constants = [np.array(corner) for corner in product((-1, 0, 1), repeat=size)]

    def random() -> Action:
        return rng.uniform(-1, 1, size) if env.spec.continuous else int(rng.integers(size))

    best = max(constants, key=lambda action: sum(scores(env, lambda: action, GAMES_TO_PICK, 1)))
    found: dict[str, object] = {"games": games, "best_action": np.asarray(best).tolist()}
    for name, choose in (("random", random), ("constant", lambda: best)):
        returns = scores(env, choose, games, 0)
        found[name] = {"mean": round(fmean(returns), 2), "std": round(pstdev(returns), 2)}
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("env")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--games", type=int, default=30)
    given = parser.parse_args()
    settings = documents.parse_overrides(given.settings) | {"env.id": given.env}
    with closing(make_env(resolve(given.recipe, settings=settings).env)) as opened:
        print(json.dumps({"recipe": given.recipe} | settings | measure(opened, given.games)))
