"""Finds ids in Gymnasium's registry, after letting installed packages register theirs."""

import io
import re
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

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

    for package in [*_plugins(), *_PACKAGES] if widely else ():
        if env_id not in gym.registry:
            _register(package)
    spec = gym.registry.get(env_id)
    return None if spec is None or str(spec.entry_point).startswith(_WITH_OUR_PROTOCOL) else spec


def find(name: str, *, widely: bool = False) -> str | None:
    """Return the registered id. With `widely`, a name without a version means the newest."""
    if bare(name) != name:
        return name if spec_of(name, widely=widely) else None
    if not widely:
        return None
    return f"gymnasium:{name}" if spec_of(name) else by_bare_name().get(name)


def register_plugins_of(module: str) -> None:
    """Call the entry points of a package that registers nothing when it is imported."""
    for plugin in _plugins():
        if re.split("[.:]", plugin)[0] == module.partition(".")[0]:
            _register(plugin)


def by_bare_name() -> dict[str, str]:
    """Return the newest id of each environment that is registered by now."""
    import gymnasium as gym

    specs = sorted(filter(None, map(spec_of, list(gym.registry))), key=lambda one: one.version or 0)
    return {bare(spec.id): spec.id for spec in specs}


@cache
def _plugins() -> list[str]:
    return sorted({one.value for one in entry_points(group="gymnasium.envs")})


@cache
def _register(package: str) -> None:
    from rl_repr.plugins import importing  # listing recipes must not wait for torch

    module, _, function = package.partition(":")
    # A package that is missing, broken or talkative must not disturb the search for another's id.
    unheard = io.StringIO()
    with suppress(Exception), redirect_stdout(unheard), redirect_stderr(unheard), importing():
        found = import_module(module)
        if function:
            getattr(found, function)()
