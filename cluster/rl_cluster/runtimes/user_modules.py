"""Collecting a user's own modules, to send them to nodes that lack them."""

import importlib.util
import shutil
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rl_repr.errors import ConfigError

_OURS = {"rl_repr", "rl_actors", "rl_replay", "rl_learner", "rl_cluster"}
_MOST_BYTES = 100_000_000


@contextmanager
def staged_modules(modules: Iterable[str]) -> Iterator[str | None]:
    """Yield a directory to send as Ray's `working_dir`, or None if all of `modules` are installed.

    It holds what lies beside each module: every Python file, and every package that has been
    imported, with its data. The current directory as a whole may be far too large.
    """
    named = filter(None, (_source(module.partition(".")[0]) for module in modules))
    installed = [Path(path) for path in (*site.getsitepackages(), site.getusersitepackages())]
    folders = {source.parent for source in named} - {path.resolve() for path in installed}
    files = {
        file.relative_to(folder): file for folder in sorted(folders) for file in _importable(folder)
    }
    if (size := sum(file.stat().st_size for file in files.values())) > _MOST_BYTES:
        largest = max(files.values(), key=lambda file: file.stat().st_size)
        raise ConfigError(
            f"Your modules take {size / 1e6:,.0f} MB, and at most 100 MB are sent to a cluster. "
            f"Move large files such as {largest} out, or install the package on every node."
        )
    with TemporaryDirectory() as staged:
        for name, file in files.items():
            Path(staged, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, Path(staged, name))
        yield staged if files else None


def _source(name: str) -> Path | None:
    """Return the file or directory that importing a top-level name reads."""
    if name in _OURS or name == "__main__" or not name.isidentifier():
        return None
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # a module made in memory
        return None
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(place).parent.resolve() / Path(place).name if place else None


def _importable(folder: Path) -> Iterator[Path]:
    """Yield the files to send, except any that would shadow an installed module on a worker."""
    for path in folder.iterdir():
        if path.suffix == ".py" and _source(path.stem) == path:
            yield path
        elif path.is_dir() and path.name in sys.modules and _source(path.name) == path:
            for file in path.rglob("*"):
                if file.is_file() and not {"__pycache__", ".git"} & {*file.relative_to(path).parts}:
                    yield file
