"""The DeepMind Control Suite (Tassa et al. 2018), from pixels or from state."""

import numpy as np

from rl_repr.envs.actions import ActionRange
from rl_repr.envs.base import Action, EnvSpec, Outcome
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.images import to_frame
from rl_repr.envs.rendering import load_suite
from rl_repr.errors import ConfigError


class DMControlEnv:
    """One task. Only the last of an action's repeats is rendered."""

    def __init__(self, config: EnvConfig) -> None:
        suite, problem = load_suite()
        # This task uploads its terrain to the renderer at every reset.
        if problem and (config.observation == "pixels" or config.id == "quadruped-escape"):
            raise ConfigError(problem)
        self._config = config
        # The lqr tasks draw their model from this seed, and all of a run's must share one.
        self.task = suite.load(*config.id.split("-"), task_kwargs={"random": 0})
        model = self.task.physics.model
        if config.render_quality == "fast":
            model.vis.quality.shadowsize, model.vis.quality.offsamples = 256, 0

        bounds, limited = self.task.action_spec(), model.actuator_ctrllimited.astype(bool)
        self._range = ActionRange(
            np.where(limited, bounds.minimum, -1), np.where(limited, bounds.maximum, 1)
        )
        if config.observation == "state":
            parts = self.task.observation_spec().values()
            shape: tuple[int, ...] = (sum(int(np.prod(part.shape)) for part in parts),)
        elif config.camera < model.ncam:
            shape = (1 if config.grayscale else 3, config.stored_size, config.stored_size)
        else:
            raise ConfigError(
                f"env.camera cannot be {config.camera}: {config.id} has cameras 0 to "
                f"{model.ncam - 1}."
            )
        self.spec = EnvSpec(shape, self._range.size, continuous=True)
        self._frames = 0

    def reset(self, seed: int | None = None) -> np.ndarray:
        if seed is not None:
            self.task.task.random.seed(seed)
        self._frames = 0
        return self._observe(self.task.reset().observation)

    def step(self, action: Action) -> Outcome:
        controls, total = self._range.scale(action), 0.0
        for _ in range(self._config.action_repeat):
            step = self.task.step(controls)
            total += float(step.reward)
            self._frames += 1
            capped = self._frames >= self._config.max_episode_frames and not step.last()
            if step.last() or capped:
                break
        # The 1,000-step time limit keeps a discount of 1.
        terminated = bool(step.last() and step.discount == 0)
        return Outcome(
            frame=self._observe(step.observation),
            reward=total,
            terminated=terminated,
            truncated=(step.last() or capped) and not terminated,
            capped=capped,
            life_lost=False,
        )

    def close(self) -> None:
        self.task.physics.free()

    def _observe(self, state: dict[str, np.ndarray]) -> np.ndarray:
        config = self._config
        if config.observation == "state":
            return np.concatenate([np.ravel(part) for part in state.values()], dtype=np.float32)
        pixels = self.task.physics.render(config.stored_size, config.stored_size, config.camera)
        return to_frame(pixels, config.stored_size, grey=config.grayscale)
