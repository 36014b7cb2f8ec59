"""Atari games on ale-py's native vector environment, which preprocesses in C++."""

import numpy as np
from ale_py import Action as Button
from ale_py import ALEInterface, LoggerMode, roms
from ale_py.vector_env import AtariVectorEnv

from rl_repr.envs.base import Action, EnvSpec, Outcome
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.names import atari_roms
from rl_repr.errors import ConfigError


class AtariEnv:
    """One game. A vector of one lets any subset of a group step, as budgets and quotas need."""

    def __init__(self, config: EnvConfig) -> None:
        ALEInterface.setLoggerMode(LoggerMode.Error)
        rom = atari_roms()[config.id]
        # ALE exits the process when asked to load one of its two-player-only games.
        path = roms.get_rom_path(rom)
        if path is None or ALEInterface.isSupportedROM(path) is None:
            raise ConfigError(f"ALE has no single-player {config.id}. Choose another game.")
        self.emulator = AtariVectorEnv(
            rom,
            num_envs=1,
            num_threads=1,
            frameskip=config.action_repeat,
            maxpool=config.action_repeat > 1,
            img_height=config.stored_size,
            img_width=config.stored_size,
            grayscale=config.grayscale,
            stack_num=1,
            noop_max=config.noop_max,
            max_num_frames_per_episode=config.max_episode_frames,
            repeat_action_probability=config.sticky_actions,
            full_action_space=config.full_action_space,
            # ALE would fire before its no-ops, and so open every Breakout game with one serve.
            use_fire_reset=False,
            # Scores need whole games and raw rewards; learning applies its own view later.
            reward_clipping=False,
            episodic_life=False,
            life_loss_info=False,
            # The step that ends a game then returns its last frame, and we reset by hand.
            autoreset_mode="NextStep",
        )
        shape = (1 if config.grayscale else 3, config.stored_size, config.stored_size)
        actions = self.emulator.ale.get_action_set()
        self.spec = EnvSpec(shape, actions=len(actions))
        fires = config.fire_on_reset and Button.FIRE in actions
        self._opening_action = actions.index(Button.FIRE) if fires else None
        self._lives = 0

    def reset(self, seed: int | None = None) -> np.ndarray:
        observation: np.ndarray
        observation, info = self.emulator.reset(seed=seed)
        self._lives = info["lives"][0]
        if self._opening_action is not None:
            return self.step(self._opening_action).frame
        return _frame(observation)

    def step(self, action: Action) -> Outcome:
        self.send(action)
        return self.receive()

    def send(self, action: Action) -> None:
        self.emulator.send(np.array([action]))

    def receive(self) -> Outcome:
        observation, reward, terminated, truncated, info = self.emulator.recv()
        lives_before, self._lives = self._lives, info["lives"][0]
        return Outcome(
            frame=_frame(observation),
            reward=float(reward[0]),
            terminated=bool(terminated[0]),
            truncated=bool(truncated[0]),
            capped=bool(truncated[0]),
            life_lost=bool(self._lives < lives_before),
        )

    def close(self) -> None:
        self.emulator.close()


def _frame(observation: np.ndarray) -> np.ndarray:
    """[1, 1, H, W] or [1, 1, H, W, 3] to [C, H, W]."""
    return np.atleast_3d(observation[0, 0]).transpose(2, 0, 1)
