"""A preprocessed environment with Gymnasium's interface, for users who write their own loop."""

from typing import Any

import gymnasium as gym

from rl_repr.compute.seeding import draw_seed
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.factory import make_env


class StandaloneEnv(gym.Env):
    """Each step repeats the action, and an episode is a whole game.

    `info` may hold `lives`, an `action_mask` and, when a game ends, the numbers of its own `info`.
    """

    def __init__(self, config: EnvConfig) -> None:
        self._config, self._env = config, make_env(config)
        self.observation_space, self.action_space = self._env.own_spaces()
        self._seeded = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if not self._seeded:
            seed = draw_seed(self.np_random) if seed is None else seed
            if self._config.custom:  # A custom constructor draws from this seed, as in a run.
                self._env.close()
                self._env = make_env(self._config, seed=seed)
        self._env.reset(seed)
        self._seeded = True
        return self._env.observation, self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._env.step_own(action)
        info = {**step.info, **self._info()}
        return self._env.observation, step.reward, step.terminated, step.truncated, info

    def close(self) -> None:
        self._env.close()

    def _info(self) -> dict[str, Any]:
        found = {"lives": self._env.lives, "action_mask": self._env.mask}
        return {name: value for name, value in found.items() if value is not None}
