"""Plays a custom environment briefly at random, to find its mistakes before a run starts."""

from typing import Any

import numpy as np

from rl_repr.compute.progress import report_progress
from rl_repr.compute.seeding import stream
from rl_repr.envs.custom.brightness import BrightnessCheck
from rl_repr.envs.custom.checked import Info
from rl_repr.envs.custom.env import GymEnv
from rl_repr.envs.custom.frames import FrameConverter
from rl_repr.errors import BadData, ConfigError

LEAST_STEPS = 4
_MOST_STEPS = 1000  # The dry run goes on for this long while the frames are blank or too faint.
_MOST_CRASHES = 2


class DryRun:
    """Checks the environment's raw observations, frame by frame, with a fixed seed."""

    def __init__(self, env: GymEnv) -> None:
        self._env, self._rng = env, stream(0, "trial")
        images = [pair for pair in env.observations.images if isinstance(pair[1], FrameConverter)]
        self._brightness = [(entry, BrightnessCheck(convert)) for entry, convert in images]
        self._mask: np.ndarray | None = None

    def run(self) -> None:
        """Raise a `ConfigError` if the environment returns what no run could learn from.

        An exception from inside the environment is left to the run, which retries and reports it.
        """
        over, crashes = True, 0
        for steps in range(1, _MOST_STEPS + 1):
            try:
                if over:
                    self._observe(*self._env.own.reset(None if steps > 1 else 0), from_reset=True)
                over = self._step()
            except ConfigError:
                raise
            except BadData as error:
                raise ConfigError(str(error)) from error
            except Exception:
                over, crashes = True, crashes + 1
            settled = all(check.settled for _, check in self._brightness)
            if crashes == _MOST_CRASHES or (steps >= LEAST_STEPS and settled):
                break
        for _, check in self._brightness:
            check.check()

    def _step(self) -> bool:
        env = self._env
        action = env.own_action(env.spec.random_action(self._rng, self._mask))
        observation, _, terminated, truncated, info = env.own.step(action)
        self._observe(observation, info, over=terminated or truncated)
        return terminated or truncated

    def _observe(
        self, observation: Any, info: Info, *, from_reset: bool = False, over: bool = False
    ) -> None:
        report_progress()
        env = self._env
        self._mask = env.mask_in(info, over=over)
        for entry, check in self._brightness:
            check.add(entry.of(observation, env.own.id), from_reset=from_reset)
        # Without finite bounds there is no frame, and the brightness check explains that better.
        if not any(check.unbounded for _, check in self._brightness):
            env.to_frame(observation)
