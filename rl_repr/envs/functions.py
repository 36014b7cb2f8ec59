"""Environments that exist only in the user's Python process, as functions or classes."""

import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from rl_repr.envs.config import EnvConfig
from rl_repr.envs.names import FROM_PYTHON
from rl_repr.errors import ConfigError

_PLAIN = (bool, int, float, str)


def named(env: Callable[..., Any]) -> tuple[str, Callable[..., Any] | None]:
    """Return the id to store, and the function too unless workers can import it by that id.

    Code is never stored with a run, since loading it would run whatever the file held.
    """
    module, name = getattr(env, "__module__", None), getattr(env, "__qualname__", "")
    found = sys.modules.get(str(module))
    if module != "__main__" and hasattr(found, "__file__") and getattr(found, name, None) is env:
        return f"{module}:{name}", None
    return FROM_PYTHON + _label(env), env


def check_can_travel(config: EnvConfig) -> None:
    """Refuse a function that cannot be sent to workers."""
    import cloudpickle  # `bench` runs without it

    try:
        cloudpickle.dumps(config.function)
    except (TypeError, pickle.PicklingError) as error:
        raise ConfigError(
            f"The environment {config.id} cannot be sent to workers: {error}. Open such things "
            "inside the function or the constructor, or train with inline=True."
        ) from error


def _label(env: Callable[..., Any]) -> str:
    """Its name, and the plain values that it holds, so that reports keep its variants apart."""
    values: list[Any] = []
    keywords: dict[str, Any] = {}
    function = env
    if isinstance(env, partial):
        function, values, keywords = env.func, list(env.args), env.keywords
    elif inspect.isfunction(env):
        held = inspect.getclosurevars(env)
        keywords = {**held.globals, **held.nonlocals}
        defaults = inspect.signature(env).parameters.values()
        keywords |= {one.name: one.default for one in defaults}
    name = getattr(function, "__name__", type(function).__name__)
    if name == "<lambda>":
        name = "lambda"
        with suppress(Exception), closing(env()) as made:  # opening it later reports any fault
            name = made.spec.id if made.spec else type(made.unwrapped).__name__
    shown = [str(value) for value in values if isinstance(value, _PLAIN)]
    shown += [f"{key}={x}" for key, x in sorted(keywords.items()) if isinstance(x, _PLAIN)]
    return f"{name}({','.join(shown)})" if shown else name
