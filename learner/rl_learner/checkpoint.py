"""Checkpoints: safetensors and JSON with checksums, written whole or not at all."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rl_repr.errors import ConfigError
from rl_repr.weights import Weights

FORMAT = 1
CHECKPOINTS = "checkpoints"  # the folder in a run directory


@dataclass(frozen=True)
class Checkpoint:
    """A run at a round boundary.

    Attributes:
        settings: The resolved configuration, as in `config.yaml`.
        version: Of the weights.
        networks: The agent's state: the policy, its target and the objectives.
    """

    settings: dict[str, Any]
    steps: int
    updates: int
    version: int
    networks: dict[str, np.ndarray]

    def policy_weights(self) -> Weights:
        names = (name for name in self.networks if name.startswith("policy."))
        arrays = {name.removeprefix("policy."): self.networks[name] for name in names}
        return Weights(self.version, arrays)


def save(checkpoint: Checkpoint, folder: Path) -> Path:
    """Write a checkpoint into a run's `checkpoints` folder."""
    state = {name: value for name, value in vars(checkpoint).items() if name != "networks"}
    files = {
        "state.json": json.dumps(state, indent=2).encode(),
        "networks.safetensors": safetensors.numpy.save(checkpoint.networks),
    }
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    files["manifest.json"] = json.dumps({"format": FORMAT, "sha256": checksums}, indent=2).encode()

    path = folder / f"step-{checkpoint.steps:012d}"
    draft = path.with_name(f".{path.name}")
    draft.mkdir(parents=True)
    for name, data in files.items():
        (draft / name).write_bytes(data)
    return draft.rename(path)


def load_newest(folder: Path) -> Checkpoint:
    """The checkpoint with the most steps."""
    path = max(folder.glob("step-*"), default=None)
    if path is None:
        raise ConfigError(f"{folder} holds no checkpoint. Name the directory of a finished run.")
    try:
        manifest = json.loads((path / "manifest.json").read_bytes())
        if manifest["format"] > FORMAT:
            raise ConfigError(
                f"{path} has format {manifest['format']}, and this version reads up to {FORMAT}. "
                "Upgrade rl-repr."
            )
        files = {
            name: (path / name).read_bytes() for name in ("state.json", "networks.safetensors")
        }
        for name, data in files.items():
            if hashlib.sha256(data).hexdigest() != manifest["sha256"][name]:
                raise ConfigError(f"{path / name} is damaged: its checksum does not match.")
    except (OSError, KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"{path} is damaged: {type(error).__name__}: {error}") from error
    networks = safetensors.numpy.load(files["networks.safetensors"])
    return Checkpoint(**json.loads(files["state.json"]), networks=networks)
