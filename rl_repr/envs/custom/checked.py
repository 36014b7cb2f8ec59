"""Checks what a custom environment returns, and isolates its random numbers."""

import re
import reprlib
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rl_repr.compute.generators import GlobalGenerators
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.custom.loading import load
from rl_repr.envs.custom.mujoco_tasks import headless_backend, mujoco_renderers, take_contexts
from rl_repr.envs.exits import Exited, exit_as_error
from rl_repr.envs.info_numbers import numbers_in
from rl_repr.envs.names import TOY_TASKS
from rl_repr.errors import ConfigError

_SIGNATURES = {"reset": "reset(self, *, seed=None, options=None)", "step": "step(self, action)"}
_RETURNS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}
_WRONG_CALL = re.compile(r"unpack|(reset|step)\(\) (got|takes|missing)")
_NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)
_NOT_RESULTS = ("lives", "TimeLimit.truncated")
# These draw only from their own generators, so the slow swap of the global ones can be spared.
_WELL_BEHAVED = ("gymnasium.envs.", "rl_repr.envs.")


class Info(NamedTuple):
    """What a run uses of `info`: the lives, the action mask as it was given, and the numbers.

    Attributes:
        state: For a dataset, all its numbers, including those in arrays and mappings.
    """

    lives: int | None
    mask: Any
    numbers: dict[str, Any]
    state: Mapping[str, float] = {}


class CheckedEnv:
    """Wraps every call into a custom environment.

    A result of the wrong form raises `ConfigError`, since no retry would fix it.

    Attributes:
        renders: Whether `render` gives pictures.
    """

    def __init__(self, config: EnvConfig, seed: int = 0, *, rendering: bool = False) -> None:
        self.id, self._recorded = config.id, config.recorded
        self._env = env = load(config, seed, rendering=rendering)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.metadata, self.renders = env.metadata, env.render_mode == "rgb_array"
        self._mujoco_renderers = mujoco_renderers(env.unwrapped) if self.renders else []
        self._has_mask_method = config.obeys_masks and env.has_wrapper_attr("action_masks")
        self._well_behaved = not (config.wrappers or config.pixels) and _is_well_behaved(env)
        self._generators = self._play_generators(seed)
        # Rendering has its own generators, so that recording a video does not change the game.
        self._camera_generators = GlobalGenerators(seed, "rendering")

    @property
    def stacks_frames(self) -> bool:
        """Whether an observation's first axis is that of Gymnasium's `FrameStackObservation`."""
        env = self._env
        while isinstance(env, gym.Wrapper):
            if isinstance(env, gym.wrappers.FrameStackObservation):
                return env.observation_space.shape == self.observation_space.shape
            env = env.env
        return False

    def reset(self, seed: int | None = None) -> tuple[Any, Info]:
        if seed is not None:
            self._generators = self._play_generators(seed)
        observation, info = self._call("reset", seed=seed)
        return observation, self._info("reset", observation, info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        """The environment gets a copy of the action, which it may change or keep."""
        observation, reward, terminated, truncated, info = self._call("step", deepcopy(action))
        return (
            observation,
            self._single("step", "reward", reward, float),
            self._single("step", "terminated", terminated, bool),
            self._single("step", "truncated", truncated, bool),
            self._info("step", observation, info),
        )

    def render(self) -> np.ndarray:
        take_contexts(self._mujoco_renderers)
        try:
            who = f"The render of {self.id}"
            with exit_as_error(who), self._camera_generators, headless_backend():
                pixels = np.asarray(self._env.render())
        except gym.error.DependencyNotInstalled as error:
            raise ConfigError(f"{self.id} cannot be filmed: {error}") from error
        if pixels.ndim != 3 or pixels.shape[2] not in (3, 4):
            raise ConfigError(
                f"{self.id} cannot be filmed: its render returned {_described(pixels[()])}, not an "
                "RGB picture of shape (H, W, 3)."
            )
        white = 255 if pixels.dtype.kind == "f" and pixels.max() <= 1 else 1
        return np.rint(pixels[..., :3] * white).astype(np.uint8)

    def close(self) -> None:
        take_contexts(self._mujoco_renderers)
        self._mujoco_renderers = []
        # Some environments end `close` with `sys.exit()`, which is harmless there.
        with suppress(Exited), exit_as_error(self.id), self._generators:
            self._env.close()  # type: ignore[no-untyped-call]

    def _call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        take_contexts(self._mujoco_renderers)
        try:
            with exit_as_error(f"The {method} of {self.id}"), self._generators:
                returned = getattr(self._env, method)(*arguments, **keywords)
        except (TypeError, ValueError) as error:
            if not _raised_between_wrappers(error):
                raise
            raise self._interface_error(
                method, f"does not fit Gymnasium's interface ({error})"
            ) from error
        if not isinstance(returned, tuple | list):
            raise self._interface_error(method, f"returned {_described(returned)} alone")
        if len(returned) != len(_RETURNS[method]):
            raise self._interface_error(method, f"returned {len(returned)} values")
        return returned

    def _interface_error(self, method: str, fault: str) -> ConfigError:
        values = _RETURNS[method]
        return ConfigError(
            f"The {method} of {self.id} {fault}. It must be {_SIGNATURES[method]}, and return "
            f"{len(values)} values: {', '.join(values)}."
        )

    def _info(self, method: str, observation: Any, info: Any) -> Info:
        if not isinstance(info, Mapping):
            raise ConfigError(
                f"The {method} of {self.id} returned {_described(info)} as its info. "
                "It must be a dict, even if an empty one."
            )
        if (lives := info.get("lives")) is not None:
            lives = self._single(method, 'info["lives"]', lives, _number)
        mask = info.get("action_mask")
        if mask is None and self._has_mask_method:
            with exit_as_error(f"The action_masks of {self.id}"), self._generators:
                found = self._env.get_wrapper_attr("action_masks")
                mask = found() if callable(found) else found
        if mask is None and isinstance(observation, Mapping):
            mask = observation.get("action_mask")
        numbers = {str(k): x for k, x in info.items() if _is_number(x) and k not in _NOT_RESULTS}
        if not self._recorded:
            return Info(lives, mask, numbers)
        toy: Any = self._env.unwrapped if self.id in TOY_TASKS else None
        return Info(lives, mask, numbers, numbers_in(toy.true_state() if toy else info))

    def _play_generators(self, seed: int) -> AbstractContextManager[None]:
        return nullcontext() if self._well_behaved else GlobalGenerators(seed, "play")

    def _single(self, method: str, name: str, value: Any, kind: Callable[[Any], Any]) -> Any:
        """Convert a single value to `kind`, even if it came in a list, an array or a tensor."""
        if type(value) is kind:
            return value
        with suppress(TypeError, ValueError, RuntimeError):
            item = (value if hasattr(value, "item") else np.asarray(value)).item()
            if not isinstance(item, str | bytes):
                return kind(item)
        raise ConfigError(
            f"The {method} of {self.id} returned {_described(value)} as its {name}. "
            f"It must be {'true or false' if kind is bool else 'one number'}."
        )


def _is_well_behaved(env: gym.Env) -> bool:
    spec = env.spec
    plain = spec is not None and not spec.additional_wrappers
    return plain and type(env.unwrapped).__module__.startswith(_WELL_BEHAVED)


def _is_number(value: Any) -> bool:
    return isinstance(value[()] if isinstance(value, np.ndarray) else value, _NUMBERS)


def _number(item: Any) -> float:
    return item if isinstance(item, int) else float(item)


def _raised_between_wrappers(error: Exception) -> bool:
    """Return whether a wrapper or our own call failed because of the environment's interface.

    Errors inside the environment itself do not count, since a retry may fix those.
    """
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    caller = frame.f_locals.get("self")
    if isinstance(caller, gym.Wrapper) and frame.f_code.co_name in _RETURNS:
        in_gymnasium = frame.f_globals["__name__"].startswith("gymnasium.")
        return in_gymnasium or bool(_WRONG_CALL.search(str(error)))
    return isinstance(caller, CheckedEnv)


def _described(value: Any) -> str:
    if shape := tuple(getattr(value, "shape", ())):
        return f"an array of shape {shape}"
    return " ".join(reprlib.repr(value).split())
