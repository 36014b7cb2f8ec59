"""Taking TempAl's encoder from another run's checkpoint."""

import math
from pathlib import Path

import numpy as np
import torch

from rl_repr.agents.tempal.networks import Embedder
from rl_repr.agents.tempal.settings import TempAlConfig
from rl_repr.envs import EnvSpec
from rl_repr.errors import ConfigError
from rl_repr.networks.layers import convolved_shape, covering_size
from rl_repr.runs.checkpoint import CHECKPOINTS, load_newest

_EMBEDDER = "policy.embedder."


def reused_encoder(tempal: TempAlConfig, spec: EnvSpec, sees: str) -> dict[str, np.ndarray]:
    """The arrays of the encoder that `tempal.encoder_from` names, if they fit this run."""
    source = str(tempal.encoder_from)
    try:
        saved = load_newest(Path(source, CHECKPOINTS).expanduser())
        networks, settings = saved.arrays("networks"), saved.state["settings"]
    except ConfigError as error:
        raise ConfigError(f"tempal.encoder_from: {error}") from error
    arrays = {name: array for name, array in networks.items() if name.startswith(_EMBEDDER)}
    if not arrays or not arrays[f"{_EMBEDDER}version"].any():
        raise ConfigError(
            f"tempal.encoder_from: {source} holds no trained TempAl encoder. Name a tempal run "
            "that has a history branch and went past its random phase."
        )

    square = sees == "pixels" and spec.frame_shape[1] == spec.frame_shape[2]
    if not (square and settings["env"].get("observation", "pixels") == "pixels"):
        with torch.device("meta"):
            built = Embedder(spec.frame_shape, tempal, sees).state_dict(prefix=_EMBEDDER)
        if {k: x.shape for k, x in arrays.items()} != {k: x.shape for k, x in built.items()}:
            needed = _describe(spec.frame_shape, tempal.embedding_size)
            raise ConfigError(
                f"The encoder in {source} does not map {needed}, as this run needs. Name a run "
                "with the same observations and tempal.embedding_size."
            )
        # An encoder of states means nothing without the statistics that it was trained under.
        scaling = {k: x for k, x in networks.items() if k.startswith("policy.normalizer.")}
        return arrays | (scaling if sees == "state" else {})

    crop = settings.get("augmentation", {}).get("crop", 0)
    size = settings["env"]["frame_size"] + crop
    channels = arrays[f"{_EMBEDDER}convolutions.0.weight"].shape[1]
    found = _describe((channels, size, size), settings["tempal"]["embedding_size"])
    if found != (needed := _describe(spec.frame_shape, tempal.embedding_size)):
        raise ConfigError(
            f"The encoder in {source} maps {found}, but this run needs {needed}. Match its "
            "env.grayscale, env.frame_size and tempal.embedding_size, or name another run."
        )
    cells = convolved_shape(size, Embedder.LAYERS)[1]
    if tempal.whole_image:
        cells = convolved_shape(covering_size(size, Embedder.LAYERS), Embedder.LAYERS)[1]
    output = f"{_EMBEDDER}output.weight"
    return arrays | {output: _over_more_cells(arrays[output], cells, source)}


def _over_more_cells(weight: np.ndarray, cells: int, source: str) -> np.ndarray:
    """[D, h·w·d] as [D, cells²·d]. Zeros for the added cells leave every embedding as it was."""
    depth = Embedder.LAYERS[-1][0]
    side = math.isqrt(weight.shape[1] // depth)
    if side > cells:
        raise ConfigError(
            f"The encoder in {source} sees the whole image. Set tempal.whole_image=true."
        )
    added = (0, cells - side)
    grid = np.pad(weight.reshape(-1, side, side, depth), ((0, 0), added, added, (0, 0)))
    return grid.reshape(len(weight), -1)


def _describe(frame_shape: tuple[int, ...], embedding_size: int) -> str:
    return f"{'×'.join(map(str, frame_shape))} frames to {embedding_size} numbers"
