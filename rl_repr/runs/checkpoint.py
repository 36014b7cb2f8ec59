"""Reading checkpoints; docs/reliability.md describes the format."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rl_repr.errors import ConfigError
from rl_repr.runs.migration import with_later_settings
from rl_repr.settings.documents import flatten, nest
from rl_repr.experience import Weights

FORMAT = 3
CHECKPOINTS = "checkpoints"  # the folder in a run directory


class DamagedCheckpoint(ConfigError):
    """A checkpoint that is not as it was written."""


class Checkpoint:
    """A saved run. Each file is checked as it is read.

    Attributes:
        checksums: Of every file, by its name.
        state: What `state.json` holds, among it `settings`, `steps` and `version`. An
            earlier release's `settings` are completed, so that they still describe that run.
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
        self.state["settings"] = nest([with_later_settings(flatten(self.state["settings"]))])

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


def newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*"), reverse=True)


def load_newest(folder: Path) -> Checkpoint:
    """The checkpoint with the most steps, and never an older one in its place."""
    if not (paths := newest_first(folder)):
        raise ConfigError(f"{folder} holds no checkpoint. Name the directory of a run.")
    return Checkpoint(paths[0])
