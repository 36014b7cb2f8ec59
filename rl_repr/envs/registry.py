"""Finds ids in Gymnasium's registry, after letting installed packages register theirs."""

import re
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from rl_repr.plugins import importing

# These register their environments when they are imported, and declare no entry point.
_PACKAGES = ("minigrid", "highway_env", "gymnasium_robotics", "vizdoom.gymnasium_wrapper")
_WITH_OUR_PROTOCOL = ("ale_py", "rl_repr.envs.toy")


def bare(env_id: str) -> str:
    """Return an id without its version."""
    return re.sub(r"-v\d+$", "", env_id)


def spec_of(env_id: str, *, widely: bool = False) -> Any:
    """Return Gymnasium's entry for an id, or None. Atari games and our toys do not count.

    Args:
        widely: Try installed packages in turn, until one registers it.
    """
    import gymnasium as gym  # `bench` runs without it

    plugins = {one.value for one in entry_points(group="gymnasium.envs")} if widely else ()
    for package in [*sorted(plugins), *_PACKAGES] if widely else ():
        if env_id not in gym.registry:
            _register(package)
    spec = gym.registry.get(env_id)
    return None if spec is None or str(spec.entry_point).startswith(_WITH_OUR_PROTOCOL) else spec


def find(name: str, *, widely: bool = False) -> str | None:
    """Return the registered id. `widely` also lets a name without a version mean the newest."""
    if (versioned := bare(name) != name) or widely:
        if spec_of(name, widely=widely) is not None:
            return name if versioned else f"gymnasium:{name}"
        return None if versioned else by_bare_name().get(name)
    return None


def by_bare_name() -> dict[str, str]:
    """Return the newest id of each environment that is registered by now."""
    import gymnasium as gym

    specs = sorted(filter(None, map(spec_of, list(gym.registry))), key=lambda one: one.version or 0)
    return {bare(spec.id): spec.id for spec in specs}


@cache
def _register(package: str) -> None:
    module, _, function = package.partition(":")
    # A package that is missing or broken must not stop the search for another's environment.
    with suppress(Exception), importing():
        found = import_module(module)
        if function:
            getattr(found, function)()
