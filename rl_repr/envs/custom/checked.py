"""Loads a custom environment, checks what it returns, and isolates its random numbers."""

import re
import reprlib
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import get_env_id, load_env_creator

from rl_repr.compute.generators import GlobalGenerators
from rl_repr.envs.exits import Exited, exit_as_error
from rl_repr.envs.names import TOY_TASKS
from rl_repr.errors import ConfigError
from rl_repr.plugins import importing, look_in_current_directory

_SIGNATURES = {"reset": "reset(self, *, seed=None, options=None)", "step": "step(self, action)"}
_RETURNS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}
_WRONG_CALL = re.compile(r"unpack|(reset|step)\(\) (got|takes|missing)")


class CheckedEnv:
    """Wraps every call into a custom environment. Of `info`, only the lives are passed on.

    A result of the wrong form raises `ConfigError`, since no retry would fix it.
    """

    def __init__(self, env_id: str, seed: int = 0, **arguments: Any) -> None:
        self.id = env_id
        self._env = env = _load(env_id, seed, **arguments)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.metadata = env.metadata
        self._generators = GlobalGenerators(seed, "play")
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

    def reset(self, seed: int | None = None) -> tuple[Any, int | None]:
        if seed is not None:
            self._generators = GlobalGenerators(seed, "play")
        observation, info = self._call("reset", seed=seed)
        return observation, self._lives("reset", info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, int | None]:
        """The environment gets a copy of the action, which it may change or keep."""
        observation, reward, terminated, truncated, info = self._call("step", deepcopy(action))
        return (
            observation,
            self._single("step", "reward", reward, float),
            self._single("step", "terminated", terminated, bool),
            self._single("step", "truncated", truncated, bool),
            self._lives("step", info),
        )

    def render(self) -> np.ndarray:
        try:
            with exit_as_error(f"The render of {self.id}"), self._camera_generators:
                return np.asarray(self._env.render())
        except gym.error.DependencyNotInstalled as error:
            raise ConfigError(f"{self.id} cannot be filmed: {error}") from error

    def close(self) -> None:
        # Some environments end `close` with `sys.exit()`, which is harmless there.
        with suppress(Exited), exit_as_error(self.id), self._generators:
            self._env.close()  # type: ignore[no-untyped-call]

    def _call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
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

    def _lives(self, method: str, info: Any) -> int | None:
        if not isinstance(info, Mapping):
            raise ConfigError(
                f"The {method} of {self.id} returned {_described(info)} as its info. "
                "It must be a dict, even if an empty one."
            )
        lives = info.get("lives")
        return None if lives is None else self._single(method, 'info["lives"]', lives, _number)

    def _single(self, method: str, name: str, value: Any, kind: Callable[[Any], Any]) -> Any:
        """Convert a single value to `kind`, even if it came in a list, an array or a tensor."""
        with suppress(TypeError, ValueError, RuntimeError):
            item = (value if hasattr(value, "item") else np.asarray(value)).item()
            if not isinstance(item, str | bytes):
                return kind(item)
        raise ConfigError(
            f"The {method} of {self.id} returned {_described(value)} as its {name}. "
            f"It must be {'true or false' if kind is bool else 'one number'}."
        )


def _load(env_id: str, seed: int, **arguments: Any) -> gym.Env:
    """Make the environment. `seed` decides what its constructor draws from global generators."""
    here, name = look_in_current_directory(), TOY_TASKS.get(env_id, env_id)
    try:
        with exit_as_error("Its module"), importing():
            _import(name)
        with exit_as_error("Its constructor"), GlobalGenerators(seed, "construction"):
            return gym.make(name, disable_env_checker=True, **arguments)
    except ImportError as error:
        raise ConfigError(
            f"Cannot load the environment {env_id!r}: {error.__cause__ or error}. "
            f"Its module, and what that imports, must be installed or lie in {here}."
        ) from error
    except Exception as error:
        raise ConfigError(
            f"Cannot load the environment {env_id!r}: {type(error).__name__}: {error}"
        ) from error


def _import(name: str) -> None:
    """Import the module that registers the environment, and the one that defines it."""
    module, _, wanted = name.partition(":")
    import_module(module)
    # Without a version, Gymnasium takes the newest.
    named = (
        spec
        for spec in gym.registry.values()
        if wanted in (spec.id, get_env_id(spec.namespace, spec.name, None))
    )
    newest = max(named, key=lambda spec: spec.version or 0, default=None)
    if newest is not None and isinstance(newest.entry_point, str):
        load_env_creator(newest.entry_point)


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
