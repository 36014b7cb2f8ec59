"""Atari games whose RAM can be read. The vector environment that training uses hides it."""

from functools import partial

import numpy as np
from ale_py import Action as Button
from ale_py import ALEInterface, LoggerMode

from rl_repr.compute.seeding import stream
from rl_repr.envs.atari import rom_path, screen_to_frame
from rl_repr.envs.base import Action, EnvSpec, Outcome, TrueState
from rl_repr.envs.config import EnvConfig


class AtariWithRam:
    """As much of an `Env` as a recording needs. It preprocesses in Python as ALE does in C++."""

    lives: int | None = None
    mask: np.ndarray | None = None

    def __init__(self, config: EnvConfig) -> None:
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._config, self._ale = config, ALEInterface()
        self._ale.setFloat("repeat_action_probability", config.sticky_actions)
        self._load(0)
        whole = config.full_action_space
        self._actions = self._ale.getLegalActionSet() if whole else self._ale.getMinimalActionSet()
        self._screen = self._ale.getScreenGrayscale if config.grayscale else self._ale.getScreenRGB
        self.to_frame = partial(screen_to_frame, config)
        self.spec = EnvSpec(self.to_frame(self._screen()).shape, len(self._actions))

    def reset(self, seed: int | None = None) -> np.ndarray:
        ale, config = self._ale, self._config
        if seed is not None:
            self._load(seed)
        ale.reset_game()
        for _ in range(self._rng.integers(max(config.noop_max, 1))):
            ale.act(Button.NOOP)
            if ale.game_over():
                ale.reset_game()
        self.lives, self._frames = ale.lives(), 0
        if config.fire_on_reset and Button.FIRE in self._actions:
            return self.step(self._actions.index(Button.FIRE)).frame
        return self.to_frame(self._screen())

    def step(self, action: Action) -> Outcome:
        ale, config, reward, screens = self._ale, self._config, 0.0, []
        for left in reversed(range(config.action_repeat)):
            reward += ale.act(self._actions[int(action)])
            if left < 2 or ale.game_over():
                screens.append(self._screen())
            if over := ale.game_over():
                break
        lives_before, self.lives = self.lives or 0, ale.lives()
        self._frames += config.action_repeat
        capped = self._frames >= config.max_episode_frames and not over
        frame = self.to_frame(np.max(screens, axis=0))
        return Outcome(frame, reward, over, capped, capped, self.lives < lives_before)

    def true_state(self) -> TrueState:
        return {"ram": self._ale.getRAM()}

    def close(self) -> None:
        """ALE holds nothing that needs closing."""

    def _load(self, seed: int) -> None:
        self._rng = stream(seed, "noops")
        self._ale.setInt("random_seed", seed)
        self._ale.loadROM(rom_path(self._config.id))
