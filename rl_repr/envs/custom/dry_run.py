"""Plays a custom environment briefly at random, to find its mistakes before a run starts."""

from typing import Any

from rl_repr.compute.progress import report_progress
from rl_repr.compute.seeding import stream
from rl_repr.envs.custom.brightness import BrightnessCheck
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
        self._brightness = None
        if isinstance(env.to_frame, FrameConverter):
            self._brightness = BrightnessCheck(env.to_frame)

    def run(self) -> None:
        """Raise a `ConfigError` if the environment returns what no run could learn from.

        An exception from inside the environment is left to the run, which retries and reports it.
        """
        over, crashes = True, 0
        for steps in range(1, _MOST_STEPS + 1):
            try:
                if over:
                    self._observe(self._env.own.reset(None if steps > 1 else 0)[0], from_reset=True)
                over = self._step()
            except ConfigError:
                raise
            except BadData as error:
                raise ConfigError(str(error)) from error
            except Exception:
                over, crashes = True, crashes + 1
            settled = self._brightness is None or self._brightness.settled
            if crashes == _MOST_CRASHES or (steps >= LEAST_STEPS and settled):
                break
        if self._brightness is not None:
            self._brightness.check()

    def _step(self) -> bool:
        spec, rng = self._env.spec, self._rng
        action = rng.uniform(-1, 1, spec.actions) if spec.continuous else rng.choice(spec.actions)
        observation, _, terminated, truncated, _ = self._env.own.step(self._env.own_action(action))
        self._observe(observation, from_reset=False)
        return terminated or truncated

    def _observe(self, observation: Any, *, from_reset: bool) -> None:
        report_progress()
        if self._brightness is None:
            self._env.to_frame(observation)
        else:
            self._brightness.add(observation, from_reset=from_reset)
