"""Atari games on ale-py's native vector environment, which preprocesses in C++."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py import Action as Button
from ale_py import ALEInterface, LoggerMode, roms
from ale_py.vector_env import AtariVectorEnv

from rl_repr.envs.base import Action, EnvSpec, Outcome, Picture, TrueState
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.images import LUMINANCE, checked_image, resized_by_area
from rl_repr.envs.names import atari_roms
from rl_repr.errors import ConfigError

_SCREEN = (210, 160)
_FRAMES_A_SECOND = 60
_NO_CAP = 2**31 - 1


class AtariEnv:
    """One Atari game. Each game has its own emulator, so that any subset of a group can step.

    When ALE ends a game, it leaves its frame-skip loop before it grabs the screen, so that step's
    frame is stale. No loss reads that frame at game over, but a truncated game bootstraps from it.
    The frame limit is therefore counted here, in whole agent steps, and never by ALE.
    """

    observation: Any
    to_frame: Callable[[Any], np.ndarray]
    lives: int | None = None
    mask: np.ndarray | None = None
    _frames = 0

    def __init__(self, config: EnvConfig, size: tuple[int, int] | None = None) -> None:
        self._config, self.to_frame = config, partial(screen_to_frame, config)
        height, width = size or config.stored_sides
        ALEInterface.setLoggerMode(LoggerMode.Error)
        rom_path(config.id)
        self.emulator = AtariVectorEnv(
            atari_roms()[config.id],
            num_envs=1,
            num_threads=1,
            frameskip=config.action_repeat,
            maxpool=config.action_repeat > 1,
            img_height=height,
            img_width=width,
            grayscale=config.grayscale,
            stack_num=1,
            noop_max=config.noop_max,
            max_num_frames_per_episode=_NO_CAP,
            repeat_action_probability=config.sticky_actions,
            full_action_space=config.full_action_space,
            # ALE would fire before its no-ops, and so open every Breakout game with one serve.
            use_fire_reset=False,
            # Scores need whole games and raw rewards. Clipping and lives are applied later.
            reward_clipping=False,
            episodic_life=False,
            life_loss_info=False,
            # With this, the step that ends a game does not start another. We call `reset`.
            autoreset_mode="NextStep",
        )
        shape = (1 if config.grayscale else 3, height, width)
        actions = self.emulator.ale.get_action_set()
        self.spec = EnvSpec(shape, actions=len(actions))
        fires = config.fire_on_reset and Button.FIRE in actions
        self._opening_action = actions.index(Button.FIRE) if fires else None

    def reset(self, seed: int | None = None) -> np.ndarray:
        observation: np.ndarray
        observation, info = self.emulator.reset(seed=seed)
        self.observation, self.lives = observation[0, 0], int(info["lives"][0])
        self._frames = 0
        if self._opening_action is not None:
            return self.step(self._opening_action).frame
        return _frame(observation)

    def step(self, action: Action) -> Outcome:
        self.send(action)
        return self.receive()

    def send(self, action: Action) -> None:
        self.emulator.send(np.array([action]))

    def receive(self) -> Outcome:
        observation, reward, terminated, _, info = self.emulator.recv()
        lives_before, self.lives = self.lives or 0, int(info["lives"][0])
        self.observation = observation[0, 0]
        self._frames += self._config.action_repeat
        capped = self._frames >= self._config.max_episode_frames and not terminated[0]
        return Outcome(
            frame=_frame(observation),
            reward=float(reward[0]),
            terminated=bool(terminated[0]),
            truncated=capped,
            capped=capped,
            life_lost=self.lives < lives_before,
        )

    def close(self) -> None:
        self.emulator.close()

    def true_state(self) -> TrueState:
        raise TypeError("This game was not made to be recorded.")

    def own_spaces(self) -> tuple[gym.Space, gym.Space]:
        channels, *size = self.spec.frame_shape
        shape = size if channels == 1 else [*size, channels]
        return gym.spaces.Box(0, 255, shape, np.uint8), gym.spaces.Discrete(self.spec.actions)

    def own_action(self, action: Action) -> int:
        return int(action)

    def step_own(self, action: Any) -> Outcome:
        return self.step(action)

    def picture(self) -> Picture:
        raise TypeError("This game was not made to be filmed.")


class FilmedAtariEnv(AtariEnv):
    """A game that can be recorded on video.

    ALE's vector environment hides its screen, so a second emulator plays along at full size.
    """

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config)
        # The opening FIRE reaches the second emulator through `send`.
        twin = config.model_copy(update={"grayscale": False, "fire_on_reset": False})
        self._twin = AtariEnv(twin, _SCREEN)

    def reset(self, seed: int | None = None) -> np.ndarray:
        self._twin.reset(seed)
        return super().reset(seed)

    def send(self, action: Action) -> None:
        self._twin.step(action)
        super().send(action)

    def close(self) -> None:
        self._twin.close()
        super().close()

    def picture(self) -> Picture:
        return Picture(self._twin.observation, self._config.action_repeat / _FRAMES_A_SECOND)


def rom_path(game: str) -> Path:
    """ALE would exit the process if it were asked to load one of its two-player-only games."""
    path = roms.get_rom_path(atari_roms()[game])
    if path is None or ALEInterface.isSupportedROM(path) is None:
        raise ConfigError(f"ALE has no single-player {game}. Choose another game.")
    return path


def _frame(observation: np.ndarray) -> np.ndarray:
    """Convert [1, 1, H, W] or [1, 1, H, W, 3] to [C, H, W]."""
    return np.atleast_3d(observation[0, 0]).transpose(2, 0, 1)


def screen_to_frame(config: EnvConfig, observation: Any) -> np.ndarray:
    """Preprocess an observation as ALE does. The full-size screen is accepted too."""
    pixels = checked_image(observation, config)
    if config.grayscale and pixels.shape[2] == 3:
        pixels = np.rint(pixels @ LUMINANCE)[..., None]
    return resized_by_area(pixels.transpose(2, 0, 1), *config.stored_sides)
