"""From `module:Id` to a Gymnasium environment."""

from importlib import import_module
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import get_env_id, load_env_creator

from rl_repr.compute.generators import GlobalGenerators
from rl_repr.envs.exits import exit_as_error
from rl_repr.envs.names import TOY_TASKS
from rl_repr.errors import ConfigError
from rl_repr.plugins import importing, look_in_current_directory


def load(env_id: str, seed: int, **arguments: Any) -> gym.Env:
    """A new environment. `seed` decides what its constructor draws from the global generators."""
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
    """The module that registers the environment, and the one that defines it."""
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
