"""Writing checkpoints whole or not at all, and finding one to go on from."""

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Container, Iterable
from pathlib import Path

from rl_repr.errors import ConfigError
from rl_repr.files import despite_readers
from rl_repr.runs.checkpoint import (
    CHECKPOINTS,
    FORMAT,
    Checkpoint,
    DamagedCheckpoint,
    load_newest,
    newest_first,
)
from rl_repr.runs.checkpoint_names import steps_of

__all__ = [
    "CHECKPOINTS",
    "FORMAT",
    "Checkpoint",
    "DamagedCheckpoint",
    "load_newest",
    "load_newest_whole",
    "newest_first",
    "save",
    "write_durably",
]


def save(
    path: Path, files: Iterable[tuple[str, bytes]], *, keep: int, spared: Container[int] = ()
) -> None:
    """Write a checkpoint of named files, and only then remove all but the newest `keep`.

    Args:
        spared: The steps of older ones that stay too.
    """
    draft = path.with_name(".draft")
    shutil.rmtree(draft, ignore_errors=True)  # a killed writer's
    try:
        draft.mkdir(parents=True)
        checksums = {}
        for name, data in files:
            write_durably(draft / name, data)
            checksums[name] = hashlib.sha256(data).hexdigest()
        manifest = json.dumps({"format": FORMAT, "sha256": checksums}, indent=2)
        write_durably(draft / "manifest.json", manifest.encode())
        _sync_folder(draft)
        despite_readers(draft.rename, path)
        _sync_folder(path.parent)
        for old in newest_first(path.parent)[keep:]:
            if steps_of(old) not in spared:
                despite_readers(old.rename, draft)  # so that none is ever found half removed
                despite_readers(shutil.rmtree, draft)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_durably(path: Path, data: bytes) -> None:
    """Return only once the bytes would outlast a power cut."""
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def load_newest_whole(folder: Path, warn: Callable[[str], None]) -> Checkpoint | None:
    """The newest checkpoint whose every file is sound; None if none was ever written.

    Damaged ones above it are renamed, so that the run can write their steps again.
    """
    damaged: list[tuple[Path, DamagedCheckpoint]] = []
    for path in newest_first(folder):
        try:
            found = Checkpoint(path)
            for name in found.checksums:
                found.read(name)
        except DamagedCheckpoint as error:
            damaged.append((path, error))
            continue
        for spoilt, cause in damaged:
            aside = spoilt.with_name(f"damaged-{spoilt.name}")
            shutil.rmtree(aside, ignore_errors=True)
            despite_readers(spoilt.rename, aside)
            warn(f"{cause} It is now {aside.name}; going on from {path.name}.")
        return found
    if damaged:
        raise ConfigError(f"No checkpoint is whole, so the run cannot go on. {damaged[0][1]}")
    return None


def _sync_folder(path: Path) -> None:
    if sys.platform == "win32":  # it cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
