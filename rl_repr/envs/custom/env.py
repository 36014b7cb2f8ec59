"""Adapts a Gymnasium environment to the `Env` interface."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from rl_repr.compute.seeding import stream
from rl_repr.envs.base import Action, ActionKind, EnvSpec, Outcome, Picture, TrueState
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.custom.actions import ActionConverter
from rl_repr.envs.custom.checked import Info
from rl_repr.envs.custom.entries import chosen_entries, observation_kind
from rl_repr.envs.custom.isolation import open_env
from rl_repr.envs.custom.observations import ObservationConverter
from rl_repr.errors import BadData, ConfigError

_LARGEST_REWARD = float(np.finfo(np.float32).max)
_FRAMES_A_SECOND = 10  # for an environment without `render_fps`


class GymEnv:
    """Adds action repeat, no-op starts and the frame limit. Lives come from `info["lives"]`.

    Attributes:
        own: The environment without those additions.
        observations, actions: The converters of its spaces.
    """

    observation: Any
    to_frame: Callable[[Any], np.ndarray]
    lives: int | None = None
    mask: np.ndarray | None = None

    def __init__(self, config: EnvConfig, *, filmed: bool = False, seed: int = 0) -> None:
        self._config = config
        self.own = own = open_env(config, seed)
        if filmed and not own.renders and "rgb_array" in own.metadata.get("render_modes", ()):
            own.close()
            self.own = own = open_env(config, seed, rendering=True)
        try:
            seen = ObservationConverter(own.observation_space, config, stacked=own.stacks_frames)
            actions = ActionConverter(own.action_space, config.id)
            if filmed and not (own.renders or seen.images):
                raise ConfigError(
                    f"{config.id} cannot be filmed: the run saw only its state, and it has no "
                    'render_mode "rgb_array".'
                )
        except ConfigError:
            own.close()
            raise
        self.to_frame = self.observations = seen
        self.actions = actions
        self.spec = EnvSpec(
            frame_shape=seen.frame_shape,
            actions=actions.size,
            continuous=actions.kind == "continuous",
            choices=actions.choices,
            vector_size=seen.vector_size,
            flags=seen.flags,
            description=seen.description,
        )
        self._masked = config.obeys_masks and not self.spec.continuous
        self._noop_rng = stream(0, "noops")
        self._frames = 0

    def reset(self, seed: int | None = None) -> np.ndarray:
        if seed is not None:
            self._noop_rng = stream(seed, "noops")
        observation, info = self.own.reset(seed)
        noop_max, noop = self._config.noop_max, self.actions.noop
        for _ in range(self._noop_rng.integers(1, noop_max + 1) if noop_max else 0):
            if not self.actions.allows(self.mask_in(info), noop):
                break
            observation, _, terminated, truncated, info = self.own.step(noop)
            if terminated or truncated:
                observation, info = self.own.reset()
        self._frames, self.lives, self.mask = 0, info.lives, self.mask_in(info)
        self.observation, self._state = observation, info.state
        return self.observations(observation)

    def step(self, action: Action) -> Outcome:
        return self.step_own(self.own_action(action))

    def step_own(self, action: Any) -> Outcome:
        total, life_lost = 0.0, False
        for repeat in range(self._config.action_repeat):
            if repeat and not self.actions.allows(self.mask, action):
                break
            observation, reward, terminated, truncated, info = self.own.step(action)
            total += reward
            self._frames += 1
            if info.lives is not None:
                life_lost |= self.lives is not None and info.lives < self.lives
                self.lives = info.lives
            capped = self._frames >= self._config.max_episode_frames and not terminated
            over = terminated or truncated or capped
            self.mask = self.mask_in(info, over=over)
            if over:
                break
        if not abs(total) <= _LARGEST_REWARD:  # NaN fails this too
            raise BadData(f"{self._config.id} returned a reward of {total}.")
        self.observation, self._state = observation, info.state
        return Outcome(
            frame=self.observations(observation),
            reward=total,
            terminated=terminated,
            truncated=truncated or capped,
            capped=capped,
            life_lost=life_lost,
            info={k: float(x) for k, x in info.numbers.items() if math.isfinite(x)} if over else {},
        )

    def mask_in(self, info: Info, *, over: bool = False) -> np.ndarray | None:
        """Once there has been a mask, a step without one allows everything."""
        if info.mask is None or not self._masked:
            return None if self.mask is None else np.ones_like(self.mask)
        return self.actions.mask(info.mask, over=over)

    def close(self) -> None:
        self.own.close()

    def true_state(self) -> TrueState:
        return self._state

    def own_spaces(self) -> tuple[gym.Space, gym.Space]:
        return self.own.observation_space, self.own.action_space

    def own_action(self, action: Action) -> Any:
        return self.actions(action)

    def picture(self) -> Picture:
        own = self.own
        pixels = own.render() if own.renders else self.observations.picture(self.observation)
        rate = own.metadata.get("render_fps") or _FRAMES_A_SECOND
        return Picture(pixels, self._config.action_repeat / rate)


def kinds_of(config: EnvConfig) -> tuple[str, ActionKind]:
    """Return the `env.observation` that suits the environment, and the kind of its actions."""
    with closing(open_env(config)) as env:
        actions = ActionConverter(env.action_space, config.id).kind
        return observation_kind(chosen_entries(env.observation_space, config)[0]), actions
