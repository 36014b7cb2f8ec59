"""Environments that exist only in the user's Python process, as functions or classes."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from types import CodeType
from typing import Any

import numpy as np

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
        return f"{module}:{name}()", None  # the brackets tell it from a registered id
    return FROM_PYTHON + _label(env), env


def digests(config: EnvConfig) -> dict[str, str]:
    """Return a digest of the function's code and values, under its id. Other ids have files."""
    if not config.id.startswith(FROM_PYTHON) or config.function is None:
        return {}
    home = getattr(getattr(config.function, "func", config.function), "__module__", None)
    parts = repr(list(_contents(config.function, home, set())))
    return {config.id: hashlib.sha256(parts.encode()).hexdigest()}


def check_stands_for(config: EnvConfig) -> None:
    """Refuse a function for a run whose environment has an id of its own."""
    given = config.function
    if callable(given) and not config.id.startswith(FROM_PYTHON) and named(given)[0] != config.id:
        raise ConfigError(f"This run's environment is {config.id}, so leave env= out.")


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
        values = [value for value in env.__code__.co_consts if value != name]
    shown = [str(value) for value in values if isinstance(value, _PLAIN)]
    shown += [f"{key}={x}" for key, x in sorted(keywords.items()) if isinstance(x, _PLAIN)]
    return f"{name}({','.join(shown)})" if shown else name


def _contents(thing: Any, home: str | None, seen: set[int]) -> Iterator[Any]:
    """Yield what defines a value, following the functions and classes of the module `home`."""
    if thing is None or isinstance(thing, (*_PLAIN, bytes, np.generic)):
        yield thing
        return
    inner: Any = ()
    if isinstance(thing, np.ndarray):
        inner = thing.tolist() if thing.ndim else [thing.item()]
    elif isinstance(thing, list | tuple):
        inner = thing
    elif isinstance(thing, dict):
        inner = list(thing.items())
    elif isinstance(thing, partial):
        inner = thing.func, thing.args, thing.keywords
    elif isinstance(thing, CodeType):
        inner = thing.co_code, thing.co_names, thing.co_consts
    elif getattr(thing, "__module__", None) == home and id(thing) not in seen:
        seen.add(id(thing))
        if inspect.isfunction(thing):
            held = inspect.getclosurevars(thing)
            inner = thing.__code__, thing.__defaults__, thing.__kwdefaults__, held[0], held[1]
        elif inspect.isclass(thing):
            own = {
                name: x for name, x in vars(thing).items() if name == "__init__" or name[:2] != "__"
            }
            inner = own, thing.__bases__
    yield getattr(thing, "__qualname__", type(thing).__name__)
    for one in inner:
        yield from _contents(one, home, seen)
