"""Checkpoints on disk: files with checksums, written whole or not at all.

docs/reliability.md describes the format.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rl_repr.errors import ConfigError
from rl_repr.weights import Weights

FORMAT = 2
CHECKPOINTS = "checkpoints"  # the folder in a run directory


class DamagedCheckpoint(ConfigError):
    """A checkpoint that is not as it was written."""


class Checkpoint:
    """A saved run. Each file is checked as it is read.

    Attributes:
        checksums: Of every file, by its name.
        state: What `state.json` holds, among it `settings`, `steps` and `version`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            manifest = json.loads((path / "manifest.json").read_bytes())
            self.format: int = manifest["format"]
            newer = self.format > FORMAT
            self.checksums: dict[str, str] = {} if newer else dict(manifest["sha256"])
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise DamagedCheckpoint(
                f"{path} is damaged: {type(error).__name__}: {error}"
            ) from error
        if newer:
            raise ConfigError(
                f"{path} has format {self.format}, and this version reads up to {FORMAT}. "
                "Upgrade rl-repr."
            )
        self.state: dict[str, Any] = json.loads(self.read("state.json"))

    def read(self, name: str) -> bytes:
        try:
            data = (self.path / name).read_bytes()
        except OSError as error:
            raise DamagedCheckpoint(f"{self.path / name} is damaged: {error.strerror}.") from error
        if hashlib.sha256(data).hexdigest() != self.checksums.get(name):
            raise DamagedCheckpoint(f"{self.path / name} is damaged: its checksum does not match.")
        return data

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """The contents of `NAME.safetensors`."""
        return safetensors.numpy.load(self.read(f"{name}.safetensors"))

    def policy_weights(self) -> Weights:
        networks = self.arrays("networks")
        names = (name for name in networks if name.startswith("policy."))
        arrays = {name.removeprefix("policy."): networks[name] for name in names}
        return Weights(self.state["version"], arrays)


def save(path: Path, files: Iterable[tuple[str, bytes]], *, keep: int) -> None:
    """Write a checkpoint of named files, and only then remove all but the newest `keep`."""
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
        draft.rename(path)
        _sync_folder(path.parent)
        for old in newest_first(path.parent)[keep:]:
            shutil.rmtree(old.rename(draft))  # so that no half-removed one looks like a checkpoint
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_durably(path: Path, data: bytes) -> None:
    """Return only once the bytes would outlast a power cut."""
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*"), reverse=True)


def load_newest(folder: Path) -> Checkpoint:
    """The checkpoint with the most steps, and never an older one in its place."""
    if not (paths := newest_first(folder)):
        raise ConfigError(f"{folder} holds no checkpoint. Name the directory of a run.")
    return Checkpoint(paths[0])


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
            spoilt.rename(aside)
            warn(f"{cause} It is now {aside.name}; going on from {path.name}.")
        return found
    if damaged:
        raise ConfigError(f"No checkpoint is whole, so the run cannot go on. {damaged[0][1]}")
    return None


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
