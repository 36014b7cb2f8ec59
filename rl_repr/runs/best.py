"""A run's `best` folder: the networks that scored highest, as a checkpoint without replay."""

import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rl_repr.files import despite_readers
from rl_repr.runs import checkpoint
from rl_repr.runs.checkpoint import Checkpoint, DamagedCheckpoint
from rl_repr.runs.summary import Best, Score

BEST = "best"
# A folder cannot be renamed over another, so a new one waits here while the old one is removed.
_NEXT = ".best-next"


def save_best(directory: Path, networks: dict[str, np.ndarray], state: Mapping[str, Any]) -> Best:
    """Replace a run's best checkpoint. `state` is its `state.json`, with the `score`."""
    files = {
        "state.json": json.dumps(state, indent=2).encode(),
        "networks.safetensors": safetensors.numpy.save(networks),
    }
    checkpoint.write(directory / _NEXT, files.items())
    _promote(directory)
    return _entry(state)


def recover_best(directory: Path, warn: Callable[[str], None]) -> Best | None:
    """Describe the best checkpoint on the disk, after completing a save that was cut short."""
    if (directory / _NEXT).is_dir():
        _promote(directory)
    if not (directory / BEST).is_dir():
        return None
    try:
        saved = Checkpoint(directory / BEST)
        saved.read("networks.safetensors")
    except DamagedCheckpoint as error:
        warn(f"{error} The next evaluation will replace it.")
        return None
    return _entry(saved.state)


def _promote(directory: Path) -> None:
    if (directory / BEST).is_dir():
        despite_readers(shutil.rmtree, directory / BEST)
    despite_readers((directory / _NEXT).rename, directory / BEST)


def _entry(state: Mapping[str, Any]) -> Best:
    score, digest = Score.model_validate(state["score"]), state["weights_sha256"]
    return Best(checkpoint=BEST, steps=state["steps"], weights_sha256=digest, score=score)
