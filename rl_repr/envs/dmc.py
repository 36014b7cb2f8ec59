"""The DeepMind Control Suite (Tassa et al. 2018), from pixels or from state."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rl_repr.envs.base import Action, ActionRange, EnvSpec, Outcome, Picture, TrueState
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.distraction import Backgrounds
from rl_repr.envs.images import checked_image, to_frame
from rl_repr.envs.info_numbers import numbers_in
from rl_repr.envs.rendering import load_suite
from rl_repr.envs.states import StateConverter
from rl_repr.errors import ConfigError

_PICTURE = (240, 320)
# MuJoCo's codes for kinds of objects, geoms and joints.
_GEOM, _PLANE, _HINGE = 5, 0, 3
# The floor stays faintly visible, since it alone shows a speed to a camera that moves along.
_FLOOR_OPACITY = 0.3


class DMControlEnv:
    """One DMControl task. Only the last of an action's repeats is rendered."""

    observation: Any
    to_frame: Callable[[Any], np.ndarray]
    lives: int | None = None
    mask: np.ndarray | None = None
    blind = False

    def __init__(self, config: EnvConfig, *, filmed: bool = False) -> None:
        suite, problem = load_suite()
        # This task uploads its terrain to the renderer at every reset.
        renders = filmed or config.observation == "pixels" or config.id == "quadruped-escape"
        if problem and renders:
            raise ConfigError(problem)
        self._config = config
        self._backgrounds = Backgrounds() if config.distraction else None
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
        self._frames, self.to_frame = 0, partial(_image_to_frame, config)
        if config.observation == "state":
            self.to_frame = partial(_state_to_frame, StateConverter(self.own_spaces()[:1], config))

    def reset(self, seed: int | None = None) -> np.ndarray:
        if seed is not None:
            self.task.task.random.seed(seed)
        self._frames = 0
        if self._backgrounds:
            self._backgrounds.begin_game(seed)
        return self._observe(self.task.reset().observation)

    def step(self, action: Action) -> Outcome:
        return self.step_own(self.own_action(action))

    def step_own(self, action: Any) -> Outcome:
        total = 0.0
        for _ in range(self._config.action_repeat):
            step = self.task.step(action)
            total += float(step.reward)
            self._frames += 1
            capped = self._frames >= self._config.max_episode_frames and not step.last()
            if step.last() or capped:
                break
        if self._backgrounds:
            self._backgrounds.advance()
        # At the 1,000-step time limit the discount stays 1, which marks a truncation.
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

    def true_state(self) -> TrueState:
        """Each joint's coordinates. A hinge that can go all the way round has an `angle`."""
        model, data, state = self.task.physics.model, self.task.physics.data, dict[str, float]()
        positions = np.split(data.qpos, model.jnt_qposadr[1:])
        velocities = np.split(data.qvel, model.jnt_dofadr[1:])
        for joint, (position, velocity) in enumerate(zip(positions, velocities, strict=True)):
            name = model.id2name(joint, "joint") or f"joint_{joint}"
            turns = model.jnt_type[joint] == _HINGE and not model.jnt_limited[joint]
            parts = {"angle" if turns else "position": position, "velocity": velocity}
            state |= numbers_in({f"{kind}/{name}": x.squeeze() for kind, x in parts.items()})
        return state

    def own_spaces(self) -> tuple[gym.Space, gym.Space]:
        size = self._config.stored_size
        seen = gym.spaces.Box(0, 255, (size, size, 3), np.uint8)
        if self._config.observation == "state":
            seen = gym.spaces.Box(-np.inf, np.inf, self.spec.frame_shape)
        low, high = (self.own_action(np.full(self.spec.actions, end)) for end in (-1, 1))
        return seen, gym.spaces.Box(low, high, dtype=np.float64)

    def own_action(self, action: Action) -> np.ndarray:
        return self._range.scale(action)

    def picture(self) -> Picture:
        seconds = self.task.control_timestep() * self._config.action_repeat
        return Picture(self._render(*_PICTURE), seconds)

    def _render(self, height: int, width: int) -> np.ndarray:
        physics, view = self.task.physics, (height, width, self._config.camera)
        pixels = physics.render(*view)
        if self._backgrounds is None:
            return pixels
        ids, kinds = physics.render(*view, segmentation=True).transpose(2, 0, 1)
        planes = np.flatnonzero(physics.model.geom_type == _PLANE)
        opacity = np.where((kinds == _GEOM) & np.isin(ids, planes), _FLOOR_OPACITY, ids >= 0)
        behind = self._backgrounds.draw(height, width)
        return np.rint(behind + opacity[..., None] * (pixels - behind.astype(int))).astype(np.uint8)

    def _observe(self, state: dict[str, np.ndarray]) -> np.ndarray:
        config = self._config
        if config.observation == "state":
            self.observation = _flat(state)
            return self.observation
        if self.blind:
            return self.spec.blank()
        size = config.stored_size
        self.observation = self._render(size, size)
        return self.to_frame(self.observation)


def _flat(state: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in state.values()], dtype=np.float32)


def _image_to_frame(config: EnvConfig, observation: Any) -> np.ndarray:
    return to_frame(checked_image(observation, config), config.stored_size, grey=config.grayscale)


def _state_to_frame(convert: StateConverter, observation: Any) -> np.ndarray:
    """Convert a state, given as a vector or as dm_control's dictionary."""
    return convert([_flat(observation) if isinstance(observation, dict) else observation])
