"""Our environments, with the papers' preprocessing, in the form that RLlib expects."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import Field, ValidationError

from rl_repr.compute.seeding import draw_seed
from rl_repr.envs import inspect_env
from rl_repr.envs.custom.dry_run import DryRun
from rl_repr.envs.custom.env import GymEnv
from rl_repr.envs.group import EnvGroup
from rl_repr.errors import ConfigError
from rl_repr.recipes.resolution import resolve
from rl_repr.settings import Settings

PREFIX = "rl_repr/"


class EnvOptions(Settings):
    """The keys that our environments accept in RLlib's `env_config`."""

    id: str
    recipe: str = Field("psrl", description="The recipe whose preprocessing is applied.")
    settings: dict[str, Any] = Field({}, description="These settings override the recipe's.")
    frames: int | None = Field(None, ge=1, description="This many frames replace env.frame_stack.")
    whole_games: bool = Field(
        False, description="Rewards are not clipped, and losing a life does not end the episode."
    )


class StackedEnv(gym.Env):
    """Observations are [H, W, F·C] bytes, oldest frame first.

    Episodes end where they do for our own learner, so a lost life ends one while the game goes on.
    `info` has the `age` of the newest frame in the episode and, when a game ends, its raw
    `game_score`.
    """

    _group: EnvGroup | None = None

    def __init__(self, env_config: Mapping[str, Any]) -> None:
        try:
            self._options = options = EnvOptions(**env_config)
        except ValidationError as error:
            fault = error.errors()[0]
            raise ConfigError(
                f"env_config[{fault['loc'][0]!r}] is wrong: {fault['msg']}. Its keys are "
                f"{', '.join(EnvOptions.model_fields)}."
            ) from None
        config = resolve(options.recipe, settings=options.settings | {"env.id": options.id})
        if config.env.observation != "pixels":
            raise ConfigError("Only pixel environments are offered to RLlib.")
        if config.env.custom:
            with closing(GymEnv(config.env)) as env:
                DryRun(env).run()
        self._config, spec = config.env, inspect_env(config.env)
        if spec.choices:
            raise ConfigError("Only Discrete and Box actions are offered to RLlib.")
        clip = getattr(config.agent, "reward_clip", None)
        self._largest_reward = np.inf if clip is None or options.whole_games else clip
        channels, height, width = spec.frame_shape
        shape = (height, width, channels * (options.frames or config.env.frame_stack))
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = (
            gym.spaces.Box(-1, 1, (spec.actions,))
            if spec.continuous
            else gym.spaces.Discrete(spec.actions)
        )
        self._between_episodes = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        # After an episode's end, the group has already begun the next.
        if self._group is None or seed is not None or not self._between_episodes:
            self.close()
            self._group = EnvGroup(self._config, [draw_seed(self.np_random)], self._options.frames)
        self._between_episodes = False
        return _observation(self._group.stacks[0]), {"age": 0}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        assert self._group is not None, "Call reset first."
        older = self._group.stacks[0, 1:].copy()
        step = self._group.step(0, action)
        over = step.game is not None
        ends = self._between_episodes = over or (step.terminal and not self._options.whole_games)
        stack = np.concatenate([older, step.frame[None]]) if ends else self._group.stacks[0]
        info: dict[str, Any] = {"age": 0 if step.terminal and not ends else step.age + 1}
        if step.game is not None:
            info["game_score"] = step.game.score
        reward = float(np.clip(step.reward, -self._largest_reward, self._largest_reward))
        return _observation(stack), reward, ends and step.terminal, over and not step.terminal, info

    def close(self) -> None:
        if self._group is not None:
            self._group.close()
            self._group = None


def _observation(stack: np.ndarray) -> np.ndarray:
    """Convert [F, C, H, W] to a new [H, W, F·C] array."""
    return np.concatenate(stack).transpose(1, 2, 0).copy()


def named_env(env_id: str, env_config: Mapping[str, Any]) -> StackedEnv:
    return StackedEnv({**env_config, "id": env_id})


def log_game_score(*, episode: Any, metrics_logger: Any, **_: Any) -> None:
    """Log each whole game's raw score. RLlib's own returns cover one life, in clipped rewards."""
    if (score := episode.get_infos(-1).get("game_score")) is not None:
        metrics_logger.log_value("game_score", score, reduce="mean", window=100)
