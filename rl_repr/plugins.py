"""Imports the classes that a user names as `module:Class`."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from torch import nn

from rl_repr.compute.generators import GlobalGenerators
from rl_repr.errors import ConfigError
from rl_repr.settings import Settings


def look_in_current_directory() -> Path:
    """Add the current directory to `sys.path`, as `python` would, and return it."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    return Path(here)


def importing() -> GlobalGenerators:
    """Return a context for imports. They happen once per process, so must not use a run's seed."""
    return GlobalGenerators(0, "imports")


def load_class(name: object, base: type[nn.Module] = nn.Module, settings: type = Settings) -> Any:
    """Load `module:Class`. It must derive from `base`, and its `Config` from `settings`."""
    if not isinstance(name, str) or name.count(":") != 1:
        raise ConfigError(f"{name!r} names no class. Write module:Class, such as my_loss:MyLoss.")
    module = name.partition(":")[0]
    if module == "__main__" or module.endswith(".py") or "/" in module:
        raise ConfigError(
            f"Workers cannot import {name!r}. Keep the class in a module of its own, and name "
            "that as Python would: my_loss:MyLoss for my_loss.py."
        )
    here = look_in_current_directory()
    try:
        with importing():
            found = pkgutil.resolve_name(name)
    except Exception as error:
        hint = f" Its module, and what that imports, must be installed or lie in {here}."
        raise ConfigError(
            f"Cannot load {name!r}: {type(error).__name__}: {error}."
            + hint * isinstance(error, ImportError)
        ) from error
    for kind, parent in ((found, base), (getattr(found, "Config", settings), settings)):
        if not (isinstance(kind, type) and issubclass(kind, parent)):
            what = name if kind is found else f"{name}.Config"
            raise ConfigError(f"{what} must be a subclass of {parent.__name__}.")
    return found
