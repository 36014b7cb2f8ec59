"""Reading and writing checkpoints. Each is a folder of files, with a manifest of checksums."""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import safetensors.numpy

from rl_repr.errors import ConfigError
from rl_repr.experience import Weights
from rl_repr.files import despite_readers, link_or_copy, write_whole
from rl_repr.remote import Place
from rl_repr.runs.migration import with_later_settings
from rl_repr.settings.documents import flatten, nest

FORMAT = 3
CHECKPOINTS = "checkpoints"  # the folder in a run directory
MANIFEST = "manifest.json"
# An object store has no links, so there each file lies once in this folder, named by its checksum.
OBJECTS = "objects"

Folder = TypeVar("Folder", bound=Place)


class DamagedCheckpoint(ConfigError):
    """A checkpoint that is not as it was written."""


class Shared(NamedTuple):
    """A file of an earlier checkpoint, which a new one links to instead of writing it again."""

    file: Path
    sha256: str


class Checkpoint:
    """A saved run. Each file is checked against its checksum as it is read.

    Attributes:
        checksums: The checksum of every file, by the file's name.
        state: The contents of `state.json`, such as `settings`, `steps` and `version`. An
            earlier release's `settings` are completed, so that they still describe that run.
    """

    def __init__(self, path: Place) -> None:
        self.path = path
        try:
            manifest = json.loads((path / MANIFEST).read_bytes())
            written = manifest["format"]
            readable = 2 <= written <= FORMAT
            self.checksums: dict[str, str] = dict(manifest["sha256"]) if readable else {}
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise DamagedCheckpoint(
                f"{path} is damaged: {type(error).__name__}: {error}"
            ) from error
        if not readable:
            fix = "Upgrade rl-repr." if written > FORMAT else "Evaluate it with rl-repr 0.1.0."
            raise ConfigError(
                f"{path} has format {written}, and this version reads formats 2 to {FORMAT}. {fix}"
            )
        self.state: dict[str, Any] = json.loads(self.read("state.json"))
        self.state["settings"] = nest([with_later_settings(flatten(self.state["settings"]))])

    def file(self, name: str) -> Place:
        """Where one of its files lies: in its folder, or else among its run's `OBJECTS`."""
        own, above = self.path / name, self.path.parent
        if own.is_file() or name not in self.checksums:
            return own
        return (
            (above.parent if above.name == CHECKPOINTS else above) / OBJECTS / self.checksums[name]
        )

    def read(self, name: str) -> bytes:
        try:
            data = self.file(name).read_bytes()
        except OSError as error:
            raise DamagedCheckpoint(f"{self.path / name} is damaged: {error.strerror}.") from error
        if hashlib.sha256(data).hexdigest() != self.checksums.get(name):
            raise DamagedCheckpoint(f"{self.path / name} is damaged: its checksum does not match.")
        return data

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """The contents of `NAME.safetensors`."""
        return safetensors.numpy.load(self.read(f"{name}.safetensors"))

    def policy_weights(self) -> Weights:
        return policy_weights(self.state["version"], self.arrays("networks"))


def policy_weights(version: int, networks: dict[str, np.ndarray]) -> Weights:
    """The policy's among all of an agent's networks."""
    names = (name for name in networks if name.startswith("policy."))
    return Weights(version, {name.removeprefix("policy."): networks[name] for name in names})


def name_at(steps: int, pretrained: int) -> str:
    """A checkpoint's name. Names sort in the order in which they were written."""
    return f"step-{steps:012d}" + f"-pretrained-{pretrained:09d}" * bool(pretrained)


def steps_of(checkpoint: Place) -> int:
    """The steps in a checkpoint's name, or −1 for a folder that somebody else has named."""
    found = re.search(r"step-(\d+)", checkpoint.name)
    return int(found[1]) if found else -1


def newest_first(folder: Folder) -> list[Folder]:
    found: Any = folder.glob("step-*")  # of the folder's own kind
    return sorted(found, reverse=True)


def load_newest(folder: Place) -> Checkpoint:
    """The checkpoint with the most steps, and never an older one in its place."""
    if not (paths := newest_first(folder)):
        raise ConfigError(f"{folder} holds no checkpoint. Name the directory of a run.")
    return Checkpoint(paths[0])


def load_newest_whole(folder: Path, warn: Callable[[str], None]) -> Checkpoint | None:
    """The newest checkpoint with no damaged file, or None if none was ever written.

    Newer, damaged ones are renamed, so that the run can write their steps again.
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
        for broken, cause in damaged:
            aside = broken.with_name(f"damaged-{broken.name}")
            shutil.rmtree(aside, ignore_errors=True)
            despite_readers(broken.rename, aside)
            warn(f"{cause} It is now {aside.name}; going on from {path.name}.")
        return found
    if damaged:
        raise ConfigError(f"No checkpoint is whole, so the run cannot go on. {damaged[0][1]}")
    return None


def save(
    path: Path,
    files: Iterable[tuple[str, bytes | Shared]],
    *,
    keep: int,
    spared: Container[int] = (),
) -> None:
    """Write a checkpoint of named files, and only then remove all but the newest `keep`.

    Args:
        spared: The steps of older checkpoints that are kept too.
    """
    write(path, files)
    draft = path.with_name(".draft")
    for old in newest_first(path.parent)[keep:]:
        if steps_of(old) not in spared:
            despite_readers(old.rename, draft)  # so that none is ever found half removed
            despite_readers(shutil.rmtree, draft)


def write(path: Path, files: Iterable[tuple[str, bytes | Shared]]) -> None:
    """Write a folder of named files with their manifest, whole or not at all."""
    draft = path.with_name(".draft")
    shutil.rmtree(draft, ignore_errors=True)  # a killed writer may have left one
    try:
        draft.mkdir(parents=True)
        checksums = {}
        for name, data in files:
            if isinstance(data, Shared):
                link_or_copy(data.file, draft / name)
                checksums[name] = data.sha256
            else:
                write_whole(draft / name, data, durable=True)
                checksums[name] = hashlib.sha256(data).hexdigest()
        manifest = json.dumps({"format": FORMAT, "sha256": checksums}, indent=2)
        write_whole(draft / MANIFEST, manifest.encode(), durable=True)
        _sync_folder(draft)
        despite_readers(draft.rename, path)
        _sync_folder(path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _sync_folder(path: Path) -> None:
    if sys.platform == "win32":  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
