"""Writing a file whole or not at all."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rl_repr.errors import ConfigError


def checked_suffix(file: Path, *suffixes: str) -> str:
    """The file's suffix, in lower case and without its dot, if it is one of those."""
    if (suffix := file.suffix.lower().removeprefix(".")) not in suffixes:
        raise ConfigError(f"{file} must end in {' or '.join(f'.{one}' for one in suffixes)}.")
    return suffix


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yields a draft to write. A bad place fails at once, and a failure leaves `file` as it was."""
    try:
        if file.is_dir():
            raise ConfigError(f"{file} is a directory. Name a file.")
        file.parent.mkdir(parents=True, exist_ok=True)
        folder = TemporaryDirectory(prefix=".draft-", dir=file.parent)
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from error
    with folder:
        yield (draft := Path(folder.name, file.name).absolute())
        despite_readers(draft.replace, file)


def despite_readers(change: Callable[..., Any], *arguments: Path) -> Any:
    """Rename or delete. Windows refuses while another program has the file open, so wait for it."""
    for _ in range(200 if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            return change(*arguments)
        time.sleep(0.05)
    return change(*arguments)
