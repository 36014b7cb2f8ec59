"""Makes a custom environment from its id or its function, with its arguments and wrappers."""

import inspect
import pkgutil
import traceback
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, get_env_id, load_env_creator

from rl_repr.compute.generators import GlobalGenerators
from rl_repr.envs import registry
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.custom.mujoco_tasks import headless_backend
from rl_repr.envs.distraction import Distracted
from rl_repr.envs.exits import exit_as_error
from rl_repr.envs.functions import check_stands_for
from rl_repr.envs.names import FROM_PYTHON, TOY_TASKS
from rl_repr.errors import ConfigError
from rl_repr.plugins import importing, look_in_current_directory


def load(config: EnvConfig, seed: int, *, rendering: bool = False) -> gym.Env:
    """Make the environment. `seed` decides what its constructor draws from global generators.

    Args:
        rendering: Ask for the render mode "rgb_array", if the constructor takes a mode.
    """
    here = look_in_current_directory()
    try:
        with exit_as_error("Its module"), importing():
            source, wrappers = _source(config), list(map(_wrapper, config.wrappers))
            if isinstance(source, EnvSpec) and isinstance(source.entry_point, str):
                load_env_creator(source.entry_point)
        with exit_as_error("Its constructor"), GlobalGenerators(seed, "construction"):
            env = _made(source, config, rendering=rendering or config.pixels)
            if config.distraction and config.id in TOY_TASKS:
                env = Distracted(env)
            for wrapper in wrappers:
                env = wrapper(env)
            return env
    except ConfigError:
        raise
    except ImportError as error:
        raise ConfigError(
            f"Cannot load the environment {config.id!r}: {error.__cause__ or error}. "
            f"Its module, and what that imports, must be installed or lie in {here}."
        ) from error
    except Exception as error:
        raise ConfigError(f"Cannot load the environment {config.id!r}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """A bare `assert` has no message, so it is described by its place."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    place = f"line {last.lineno} of {Path(last.filename).name} is `{last.line}`."
    return f"{type(error).__name__}: {str(error) or place}"


def _source(config: EnvConfig) -> EnvSpec | Callable[..., Any] | str:
    """Import what the id names. An id that is still unknown is left for Gymnasium to explain."""
    if config.function is not None:
        check_stands_for(config)
        return config.function
    if config.id.startswith(FROM_PYTHON):
        raise ConfigError(
            f"This run's environment, {config.id.removeprefix(FROM_PYTHON)}, was given in Python, "
            "and runs store no code. Call this from Python, and pass the same function or class "
            "as env=."
        )
    module, _, wanted = TOY_TASKS.get(config.id, config.id).rpartition(":")
    if not module and registry.spec_of(wanted, widely=True) is None:
        raise ConfigError(
            f"No installed package registers the environment {wanted}. Install its package, or "
            "call this from Python after registering it."
        )
    found = import_module(module or "gymnasium")
    if wanted.endswith("()"):
        return getattr(found, wanted.removesuffix("()"))
    if module and wanted not in gym.registry:
        registry.register_plugins_of(module)
    # Without a version, Gymnasium takes the newest.
    named = (
        spec
        for spec in gym.registry.values()
        if wanted in (spec.id, get_env_id(spec.namespace, spec.name, None))
    )
    if (newest := max(named, key=lambda spec: spec.version or 0, default=None)) is None:
        return getattr(found, wanted, wanted)
    # A user's own CartPole class must not be taken for Gymnasium's.
    namesake = str(newest.entry_point).startswith(("gymnasium.", "ale_py."))
    return getattr(found, wanted, newest) if namesake else newest


def _made(source: EnvSpec | Callable[..., Any] | str, config: EnvConfig, *, rendering: bool) -> Any:
    arguments: dict[str, Any] = deepcopy(config.kwargs)
    if rendering and _takes_render_mode(source):
        arguments["render_mode"] = "rgb_array"
    if callable(source):
        env = source(**arguments)
    else:
        env = gym.make(source, disable_env_checker=True, **arguments)
    if not isinstance(env, gym.Env):
        raise TypeError(f"it made a {type(env).__name__}, which is not a gymnasium.Env.")
    if "render_mode" in arguments and env.render_mode is None:  # it keeps the mode elsewhere
        env.unwrapped.render_mode = arguments["render_mode"]
    if not config.pixels:
        return env
    if env.render_mode != "rgb_array" or "rgb_array" not in env.metadata.get("render_modes", ()):
        env.close()  # type: ignore[no-untyped-call]
        raise ConfigError(
            f'env.pixels needs the render_mode "rgb_array", which {config.id} does not offer.'
        )
    # The wrapper resets and renders once, and MuJoCo aims its camera by that first state.
    env.reset(seed=0)
    with headless_backend():
        return gym.wrappers.AddRenderObservation(env, render_only=not config.keys)


def _takes_render_mode(source: EnvSpec | Callable[..., Any] | str) -> bool:
    maker = source.entry_point if isinstance(source, EnvSpec) else source
    with suppress(TypeError, ValueError):
        maker = load_env_creator(maker) if isinstance(maker, str) else maker
        inspect.signature(maker).bind_partial(render_mode="rgb_array")  # type: ignore[arg-type]
        return True
    return False


def _wrapper(entry: str | dict[str, dict[str, Any]]) -> Callable[[gym.Env], gym.Env]:
    if not isinstance(entry, str) and len(entry) != 1:
        raise ConfigError(f"Each item of env.wrappers names one wrapper, unlike {entry}.")
    [(name, arguments)] = [(entry, {})] if isinstance(entry, str) else entry.items()
    try:
        path = (
            name if ":" in name or name.startswith("gymnasium.") else f"gymnasium.wrappers:{name}"
        )
        wrapper = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"Cannot load {name!r} of env.wrappers: {error}. Write module:Class, or the name of "
            "one of Gymnasium's wrappers."
        ) from error
    arguments = deepcopy(arguments)
    if path.startswith("gymnasium."):  # They insist on tuples, which settings cannot hold.
        arguments = {key: tuple(x) if isinstance(x, list) else x for key, x in arguments.items()}

    def wrap(env: gym.Env) -> gym.Env:
        try:
            return wrapper(env, **arguments)
        except Exception as error:
            raise ConfigError(f"{name} of env.wrappers failed: {_cause(error)}") from error

    return wrap
