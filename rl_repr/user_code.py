"""Finds the user's source files that a run depends on, and takes a digest of each."""

import ast
import hashlib
import importlib
import importlib.util
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from rl_repr.envs.exits import exit_as_error
from rl_repr.envs.names import modules_of
from rl_repr.plugins import importing, look_in_current_directory

# Each file's SHA-256, by its path from the top package, such as `my_envs/maze.py`.
Digests = dict[str, str]

# These need no digests, since a run's summary gives their versions.
_LIBRARIES = {"rl_repr", "rl_actors", "rl_replay", "rl_learner", "rl_cluster"}
_LIBRARIES |= {"torch", "numpy", "ray", "gymnasium", "ale_py", "dm_control", "mujoco"}


class _Source(NamedTuple):
    file: Path
    data: bytes
    imports: list[str]


# Each module as it was when this process first took its digest.
_first_read: dict[str, _Source] = {}


def forget_edited_modules() -> None:
    """Make Python import edited modules again, along with the modules that import them.

    Python imports a module once, so a later run in this process would record code it never ran.
    """
    stale = {
        module
        for module, (file, data, _) in _first_read.items()
        if file.is_file() and file.read_bytes() != data
    }
    while stale:
        for module in stale:
            del _first_read[module]
            package, _, name = module.rpartition(".")
            if sys.modules.pop(module, None) and package in sys.modules:
                vars(sys.modules[package]).pop(name, None)
        prefixes = tuple(f"{module}." for module in stale)
        stale = {
            module
            for module, source in _first_read.items()
            if any(f"{name}.".startswith(prefixes) for name in (module, *source.imports))
        }


def named_modules(settings: Mapping[str, Any]) -> list[str]:
    """List the user's modules that a run's settings name for its environment and classes."""
    keys = ["env.id", "agent.type", "encoder.type"]
    keys += [key for key in settings if key.split(".")[::2] == ["objectives", "type"]]
    named = [str(settings.get(key)) for key in keys] + list(settings.get("env.wrappers", ()))
    modules = set(modules_of(named))
    return sorted(module for module in modules if _top(module) not in _LIBRARIES)


def digests(settings: Mapping[str, Any]) -> Digests:
    """Take digests of the named modules and all that they import, except for libraries.

    A package that the settings name counts even if it is installed, since a user's own may be.
    Imports are read from the source, so those inside functions count, and those of other runs in
    this process do not.
    """
    if not (named := named_modules(settings)):
        return {}
    look_in_current_directory()
    left = [*named, *_entry_points(settings["env.id"])]
    own, seen, found = set(map(_top, left)), set(), {}
    while left:
        if (module := left.pop()) in seen or not module:
            continue
        seen.add(module)
        left.append(module.rpartition(".")[0])  # An import runs the package's __init__.py.
        if (file := _file_of(module, installed_too=_top(module) in own)) is None:
            continue
        data, is_package = file.read_bytes(), file.name.startswith("__init__.")
        package = module if is_package else module.rpartition(".")[0]
        imports = list(_imports(data, package)) if file.suffix == ".py" else []
        if module not in _first_read or _first_read[module].file != file:
            _first_read[module] = _Source(file, data, imports)
        left += imports
        if file.suffix == ".py":
            data = data.replace(b"\r\n", b"\n")  # a checkout on Windows is the same code
        name = "/".join(filter(None, [*package.split("."), file.name]))
        found[name] = hashlib.sha256(data).hexdigest()
    return dict(sorted(found.items()))


def changed_files(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return sorted(name for name in {*before, *after} if before.get(name) != after.get(name))


def short_digest(files: Mapping[str, str]) -> str:
    """Return a short name for one version of the code."""
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:8]


def _entry_points(env_id: str) -> Iterator[str]:
    """Yield the modules that Gymnasium's registry names as the environment's entry point."""
    module, _, name = env_id.rpartition(":")
    if not modules_of([env_id]):
        return
    import gymnasium as gym  # `bench` runs without it

    # If this fails, opening the environment reports the cause.
    with suppress(Exception), exit_as_error(module), importing():
        importlib.import_module(module)
    for key, spec in gym.registry.items():
        if isinstance(spec.entry_point, str) and name in (key, key.rpartition("-v")[0]):
            yield spec.entry_point.partition(":")[0]


def _imports(source: bytes, package: str) -> Iterator[str]:
    """Yield the names that a file imports. `from a import b` gives `a.b`, module or not."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # such a file cannot run, so it imports nothing
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                with suppress(ImportError):  # it reaches above its top package
                    base = importlib.util.resolve_name("." * level + (module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in names)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name))],
            ):
                yield name


def _file_of(module: str, *, installed_too: bool) -> Path | None:
    """Find a module's file without running any code. Return None for a library's module."""
    top, *inner = module.split(".")
    if top in _LIBRARIES | sys.stdlib_module_names | {"__main__"} or not top.isidentifier():
        return None
    spec: ModuleSpec | None = None
    with suppress(ValueError):  # a module made in memory
        spec = importlib.util.find_spec(top)
    for name in inner:
        spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
    if not (spec and spec.origin and (file := Path(spec.origin)).is_file()):
        return None
    installed = {"site-packages", "dist-packages"} & {*file.parts}
    return file if installed_too or not installed else None


def _top(module: str) -> str:
    return module.partition(".")[0]
