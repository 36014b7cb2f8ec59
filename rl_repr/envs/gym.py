"""A Gymnasium environment, named as `module:Id`."""

from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from rl_repr.envs.actions import ActionRange
from rl_repr.envs.base import Action, EnvSpec, Outcome
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.images import FrameConverter
from rl_repr.envs.names import TOY_TASKS
from rl_repr.envs.states import StateConverter
from rl_repr.errors import BadData, ConfigError
from rl_repr.plugins import look_in_current_directory
from rl_repr.seeding import stream

_LARGEST_REWARD = float(np.finfo(np.float32).max)


class GymEnv:
    """Adds action repeat, no-op starts and the frame cap. Lives come from `info["lives"]`."""

    def __init__(self, config: EnvConfig) -> None:
        self._config = config
        self._env = _make(config.id)
        converter = FrameConverter if config.observation == "pixels" else StateConverter
        self._convert = converter(self._env.observation_space, config)
        actions = _checked_actions(self._env, config.id)
        if isinstance(actions, gym.spaces.Box):
            self._range = ActionRange(actions.low, actions.high)
            self._noop: Any = np.zeros_like(actions.low).clip(actions.low, actions.high)
            self.spec = EnvSpec(self._convert.frame_shape, self._range.size, continuous=True)
        else:
            self._noop = int(actions.start)
            self.spec = EnvSpec(self._convert.frame_shape, int(actions.n))
        self._noop_rng = stream(0, "noops")
        self._frames = 0
        self._lives: int | None = None

    def reset(self, seed: int | None = None) -> np.ndarray:
        if seed is not None:
            self._noop_rng = stream(seed, "noops")
        observation, info = self._env.reset(seed=seed)
        noop_max = self._config.noop_max
        for _ in range(self._noop_rng.integers(1, noop_max + 1) if noop_max else 0):
            observation, _, terminated, truncated, info = self._env.step(self._noop)
            if terminated or truncated:
                observation, info = self._env.reset()
        self._frames, self._lives = 0, info.get("lives")
        return self._convert(observation)

    def step(self, action: Action) -> Outcome:
        own = self._range.scale(action) if self.spec.continuous else self._noop + int(action)
        total, life_lost = 0.0, False
        for _ in range(self._config.action_repeat):
            observation, reward, terminated, truncated, info = self._env.step(own)
            total += float(reward)
            self._frames += 1
            if "lives" in info:
                life_lost |= self._lives is not None and bool(info["lives"] < self._lives)
                self._lives = info["lives"]
            capped = self._frames >= self._config.max_episode_frames and not terminated
            if terminated or truncated or capped:
                break
        if not abs(total) <= _LARGEST_REWARD:  # NaN fails this too
            raise BadData(f"{self._config.id} returned a reward of {total}.")
        return Outcome(
            frame=self._convert(observation),
            reward=total,
            terminated=bool(terminated),
            truncated=bool(truncated or capped),
            capped=capped,
            life_lost=life_lost,
        )

    def close(self) -> None:
        self._env.close()  # type: ignore[no-untyped-call]


def acts_continuously(env_id: str) -> bool:
    with closing(_make(env_id)) as env:
        return isinstance(_checked_actions(env, env_id), gym.spaces.Box)


def _checked_actions(env: gym.Env, env_id: str) -> gym.spaces.Box | gym.spaces.Discrete:
    actions = env.action_space
    if isinstance(actions, gym.spaces.Discrete):
        return actions
    if not (isinstance(actions, gym.spaces.Box) and np.issubdtype(actions.low.dtype, np.floating)):
        raise ConfigError(
            f"{env_id} acts in {actions}, but a recipe needs Discrete actions or a Box of floats."
        )
    if not actions.is_bounded():
        raise ConfigError(
            f"{env_id} acts in {actions}, and SAC's squashed policy cannot span an infinite "
            "range. Give the Box finite bounds."
        )
    return actions


def _make(env_id: str) -> gym.Env:
    here = look_in_current_directory()
    try:
        return gym.make(TOY_TASKS.get(env_id, env_id), disable_env_checker=True)
    except ImportError as error:
        raise ConfigError(
            f"Cannot load the environment {env_id!r}: {error.__cause__ or error}. "
            f"Its module, and what that imports, must be installed or lie in {here}."
        ) from error
    except Exception as error:
        raise ConfigError(
            f"Cannot load the environment {env_id!r}: {type(error).__name__}: {error}"
        ) from error
