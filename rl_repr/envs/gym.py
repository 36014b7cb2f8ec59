"""A Gymnasium pixel environment, named as `module:Id`."""

import math
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

from rl_repr.envs.base import EnvSpec, Outcome
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.images import FrameConverter
from rl_repr.envs.names import TOY_TASKS
from rl_repr.errors import ConfigError
from rl_repr.seeding import stream


class GymEnv:
    """Adds action repeat, no-op starts and the frame cap. Lives come from `info["lives"]`."""

    def __init__(self, config: EnvConfig) -> None:
        self._config = config
        self._env = _make(TOY_TASKS.get(config.id, config.id))
        self._convert = FrameConverter(self._env.observation_space, config)
        actions = self._env.action_space
        if not isinstance(actions, gym.spaces.Discrete):
            raise ConfigError(
                f"{config.id} acts in {actions}, but every recipe needs a Discrete action space."
            )
        self._first_action = int(actions.start)
        self.spec = EnvSpec(self._convert.frame_shape, actions=int(actions.n))
        self._noop_rng = stream(0, "noops")
        self._frames = 0
        self._lives: int | None = None

    def reset(self, seed: int | None = None) -> np.ndarray:
        if seed is not None:
            self._noop_rng = stream(seed, "noops")
        observation, info = self._env.reset(seed=seed)
        noop_max = self._config.noop_max
        for _ in range(self._noop_rng.integers(1, noop_max + 1) if noop_max else 0):
            observation, _, terminated, truncated, info = self._env.step(self._first_action)
            if terminated or truncated:
                observation, info = self._env.reset()
        self._frames, self._lives = 0, info.get("lives")
        return self._convert(observation)

    def step(self, action: int) -> Outcome:
        total, life_lost = 0.0, False
        for _ in range(self._config.action_repeat):
            observation, reward, terminated, truncated, info = self._env.step(
                self._first_action + action
            )
            total += float(reward)
            self._frames += 1
            if "lives" in info:
                life_lost |= self._lives is not None and bool(info["lives"] < self._lives)
                self._lives = info["lives"]
            capped = self._frames >= self._config.max_episode_frames and not terminated
            if terminated or truncated or capped:
                break
        if not math.isfinite(total):
            raise ValueError(f"{self._config.id} returned a reward of {total}.")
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


def _make(env_id: str) -> gym.Env:
    # A console script, unlike `python`, does not look for modules in the current directory.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return gym.make(env_id, disable_env_checker=True)
    except ImportError as error:
        raise ConfigError(
            f"Cannot load the environment {env_id!r}: {error.__cause__ or error}. "
            f"Its module, and what that imports, must be installed or lie in {here}."
        ) from error
    except Exception as error:
        raise ConfigError(
            f"Cannot load the environment {env_id!r}: {type(error).__name__}: {error}"
        ) from error
