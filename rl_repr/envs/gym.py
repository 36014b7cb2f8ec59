"""A Gymnasium environment, named as `module:Id`."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from rl_repr.envs.actions import ActionRange
from rl_repr.envs.base import Action, EnvSpec, Outcome, Picture
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.images import FrameConverter
from rl_repr.envs.names import TOY_TASKS
from rl_repr.envs.states import StateConverter
from rl_repr.errors import BadData, ConfigError
from rl_repr.plugins import look_in_current_directory
from rl_repr.seeding import stream

_LARGEST_REWARD = float(np.finfo(np.float32).max)
_FRAMES_A_SECOND = 10  # of an environment that names no `render_fps`


class GymEnv:
    """Adds action repeat, no-op starts and the frame cap. Lives come from `info["lives"]`."""

    observation: Any
    to_frame: Callable[[Any], np.ndarray]
    lives: int | None = None

    def __init__(self, config: EnvConfig, *, filmed: bool = False) -> None:
        self._config = config
        self._env = _make(config.id)
        if filmed and config.observation == "state":
            self._env = _rendering(self._env, config.id)
        converter = FrameConverter if config.observation == "pixels" else StateConverter
        self.to_frame = self._convert = converter(self._env.observation_space, config)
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

    def reset(self, seed: int | None = None) -> np.ndarray:
        if seed is not None:
            self._noop_rng = stream(seed, "noops")
        observation, info = self._env.reset(seed=seed)
        noop_max = self._config.noop_max
        for _ in range(self._noop_rng.integers(1, noop_max + 1) if noop_max else 0):
            observation, _, terminated, truncated, info = self._env.step(self._noop)
            if terminated or truncated:
                observation, info = self._env.reset()
        self._frames, self.lives = 0, info.get("lives")
        self.observation = observation
        return self._convert(observation)

    def step(self, action: Action) -> Outcome:
        return self.step_own(self.own_action(action))

    def step_own(self, action: Any) -> Outcome:
        total, life_lost = 0.0, False
        for _ in range(self._config.action_repeat):
            observation, reward, terminated, truncated, info = self._env.step(action)
            total += float(reward)
            self._frames += 1
            if "lives" in info:
                life_lost |= self.lives is not None and bool(info["lives"] < self.lives)
                self.lives = info["lives"]
            capped = self._frames >= self._config.max_episode_frames and not terminated
            if terminated or truncated or capped:
                break
        if not abs(total) <= _LARGEST_REWARD:  # NaN fails this too
            raise BadData(f"{self._config.id} returned a reward of {total}.")
        self.observation = observation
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

    def own_spaces(self) -> tuple[gym.Space, gym.Space]:
        return self._env.observation_space, self._env.action_space

    def own_action(self, action: Action) -> Any:
        return self._range.scale(action) if self.spec.continuous else self._noop + int(action)

    def picture(self) -> Picture:
        if isinstance(self._convert, FrameConverter):
            seen = self._convert.pixels(self.observation)[..., :3]
            pixels = np.broadcast_to(seen, (*seen.shape[:2], 3))
        else:
            try:
                pixels = np.asarray(self._env.render())
            except gym.error.DependencyNotInstalled as error:
                raise ConfigError(f"{self._config.id} cannot be filmed: {error}") from error
        rate = self._env.metadata.get("render_fps") or _FRAMES_A_SECOND
        return Picture(pixels, self._config.action_repeat / rate)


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


def _rendering(env: gym.Env, env_id: str) -> gym.Env:
    """The same environment, made anew so that it can draw itself."""
    with closing(env):
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ConfigError(
                f"{env_id} cannot be filmed: the run saw only its state, and it has no "
                'render_mode "rgb_array".'
            )
    return _make(env_id, render_mode="rgb_array")


def _make(env_id: str, **arguments: Any) -> gym.Env:
    here = look_in_current_directory()
    try:
        return gym.make(TOY_TASKS.get(env_id, env_id), disable_env_checker=True, **arguments)
    except ImportError as error:
        raise ConfigError(
            f"Cannot load the environment {env_id!r}: {error.__cause__ or error}. "
            f"Its module, and what that imports, must be installed or lie in {here}."
        ) from error
    except Exception as error:
        raise ConfigError(
            f"Cannot load the environment {env_id!r}: {type(error).__name__}: {error}"
        ) from error
