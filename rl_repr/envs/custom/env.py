"""Adapts a Gymnasium environment to the `Env` interface."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from rl_repr.compute.seeding import stream
from rl_repr.envs.base import Action, ActionRange, EnvSpec, Outcome, Picture
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.custom.brightness import is_unbounded
from rl_repr.envs.custom.checked import CheckedEnv
from rl_repr.envs.custom.frames import FrameConverter
from rl_repr.envs.custom.isolation import IsolatedEnv, open_env
from rl_repr.envs.states import StateConverter
from rl_repr.errors import BadData, ConfigError

_LARGEST_REWARD = float(np.finfo(np.float32).max)
_FRAMES_A_SECOND = 10  # for an environment without `render_fps`


class GymEnv:
    """Adds action repeat, no-op starts and the frame limit. Lives come from `info["lives"]`.

    Attributes:
        own: The environment without those additions.
    """

    observation: Any
    to_frame: Callable[[Any], np.ndarray]
    lives: int | None = None

    def __init__(self, config: EnvConfig, *, filmed: bool = False, seed: int = 0) -> None:
        self._config = config
        self.own = open_env(config.id, seed)
        if filmed and config.observation == "state":
            self.own = _rendering(self.own, seed)
        space = self.own.observation_space
        self.to_frame = self._convert = (
            FrameConverter(space, config, stacked=self.own.stacks_frames)
            if config.observation == "pixels"
            else StateConverter(space, config)
        )
        actions = _checked_actions(self.own)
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
        observation, lives = self.own.reset(seed)
        noop_max = self._config.noop_max
        for _ in range(self._noop_rng.integers(1, noop_max + 1) if noop_max else 0):
            observation, _, terminated, truncated, lives = self.own.step(self._noop)
            if terminated or truncated:
                observation, lives = self.own.reset()
        self._frames, self.lives = 0, lives
        self.observation = observation
        return self._convert(observation)

    def step(self, action: Action) -> Outcome:
        return self.step_own(self.own_action(action))

    def step_own(self, action: Any) -> Outcome:
        total, life_lost = 0.0, False
        for _ in range(self._config.action_repeat):
            observation, reward, terminated, truncated, lives = self.own.step(action)
            total += reward
            self._frames += 1
            if lives is not None:
                life_lost |= self.lives is not None and lives < self.lives
                self.lives = lives
            capped = self._frames >= self._config.max_episode_frames and not terminated
            if terminated or truncated or capped:
                break
        if not abs(total) <= _LARGEST_REWARD:  # NaN fails this too
            raise BadData(f"{self._config.id} returned a reward of {total}.")
        self.observation = observation
        return Outcome(
            frame=self._convert(observation),
            reward=total,
            terminated=terminated,
            truncated=truncated or capped,
            capped=capped,
            life_lost=life_lost,
        )

    def close(self) -> None:
        self.own.close()

    def own_spaces(self) -> tuple[gym.Space, gym.Space]:
        return self.own.observation_space, self.own.action_space

    def own_action(self, action: Action) -> Any:
        return self._range.scale(action) if self.spec.continuous else self._noop + int(action)

    def picture(self) -> Picture:
        if isinstance(self._convert, FrameConverter):
            pixels = self._convert.picture(self.observation)
        else:
            pixels = self.own.render()
        rate = self.own.metadata.get("render_fps") or _FRAMES_A_SECOND
        return Picture(pixels, self._config.action_repeat / rate)


def acts_continuously(env_id: str) -> bool:
    with closing(open_env(env_id)) as env:
        return isinstance(_checked_actions(env), gym.spaces.Box)


def _checked_actions(env: CheckedEnv | IsolatedEnv) -> gym.spaces.Box | gym.spaces.Discrete:
    actions = env.action_space
    if isinstance(actions, gym.spaces.Discrete):
        return actions
    if not (isinstance(actions, gym.spaces.Box) and np.issubdtype(actions.low.dtype, np.floating)):
        raise ConfigError(
            f"{env.id} acts in {actions}, but a recipe needs Discrete actions or a Box of floats."
        )
    if is_unbounded(actions.low, actions.high, actions.low.dtype):
        raise ConfigError(
            f"{env.id} acts from {actions.low.min():.10g} to {actions.high.max():.10g}, and SAC's "
            "squashed policy cannot span an infinite range, or a type's largest value in its "
            "place. Give the Box finite bounds, as narrow as the task allows."
        )
    return actions


def _rendering(env: CheckedEnv | IsolatedEnv, seed: int) -> CheckedEnv | IsolatedEnv:
    """Close the environment, and make it again with rendering turned on."""
    with closing(env):
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ConfigError(
                f"{env.id} cannot be filmed: the run saw only its state, and it has no "
                'render_mode "rgb_array".'
            )
    return open_env(env.id, seed, render_mode="rgb_array")
