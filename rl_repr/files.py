"""Writing a file whole or not at all."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rl_repr.errors import ConfigError
from rl_repr.remote import local_path


def output_file(out: str | Path, default_name: str) -> Path:
    """The file that an `--out` means, whether it names a file or a folder."""
    path = local_path(out)
    return path / default_name if path.is_dir() or not path.suffix else path


def checked_suffix(file: Path, *suffixes: str) -> str:
    """The file's suffix, in lower case and without its dot, if it is one of those."""
    if (suffix := file.suffix.lower().removeprefix(".")) not in suffixes:
        raise ConfigError(f"{file} must end in {' or '.join(f'.{one}' for one in suffixes)}.")
    return suffix


def write_whole(file: Path, data: bytes, *, durable: bool = False, mode: int | None = None) -> None:
    """Write a draft and rename it, so that a reader sees the old file or the new one, never a part.

    Args:
        durable: Wait until the bytes would survive a power cut.
        mode: The file's permissions, in place of the default ones.
    """
    draft = file.with_name(f".{file.name.lstrip('.')}.draft")
    with draft.open("wb") as opened:
        opened.write(data)
        if durable:
            opened.flush()
            os.fsync(opened.fileno())
    if mode is not None:
        draft.chmod(mode)
    despite_readers(draft.replace, file)


def link_or_copy(source: Path, target: Path) -> None:
    """Give a file a second name. Mounted buckets and some network disks have no hard links."""
    try:
        target.hardlink_to(source)
    except OSError:
        write_whole(target, source.read_bytes(), durable=True)


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yield a draft of a user's output file, for a library that needs a path to write to.

    A bad location is refused before the work begins, and a failure leaves `file` as it was.
    """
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
