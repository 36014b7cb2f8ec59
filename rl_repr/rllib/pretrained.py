"""Loads a pretrained encoder from a run of `rl-repr train`."""

from pathlib import Path

import torch
from torch import nn

from rl_repr.errors import ConfigError
from rl_repr.runs.checkpoint import CHECKPOINTS, load_newest
from rl_repr.settings.documents import Layer, flatten

_SHAPES = {
    "psrl": (
        "env.frame_size",
        "env.frame_stack",
        "encoder.convolutions",
        "encoder.whole_image",
        "encoder.impala_width",
        "encoder.depth",
        "encoder.zero_centred",
        "encoder.type",
    ),
    "tempal": ("env.frame_size", "tempal.embedding_size", "tempal.whole_image"),
}


class Pretrained:
    """A run's encoder weights, read once so that no worker or checkpoint needs its directory.

    Attributes:
        settings: The run's settings that determine the encoder's shape.
    """

    def __init__(self, method: str, directory: Path) -> None:
        try:
            saved = load_newest(directory.expanduser() / CHECKPOINTS)
            networks, settings = saved.arrays("networks"), flatten(saved.state["settings"])
        except ConfigError as error:
            raise ConfigError(f"encoder_from: {error}") from error
        prefix = "policy.encoder." if method == "psrl" else "policy.embedder."
        self._source = directory
        self._arrays = {
            name.removeprefix(prefix): x for name, x in networks.items() if name.startswith(prefix)
        }
        if method == "psrl" and (settings.get("encoder.fusion") != "late" or not self._arrays):
            raise ConfigError(
                f"encoder_from: PSRL needs a latent for each frame, which {directory} lacks. Name "
                "a psrl run, or one with encoder.fusion=late."
            )
        if not (saved.state["version"] if method == "psrl" else self._arrays.get("version")):
            raise ConfigError(f"encoder_from: {directory} holds no trained encoder for {method}.")
        # A user's network has its own settings.
        own = method == "psrl" and "encoder.type" in settings
        self.settings: Layer = {
            key: value
            for key, value in settings.items()
            if key in _SHAPES[method] or (own and key.startswith("encoder."))
        }

    def load_into(self, encoder: nn.Module, frame_size: int) -> None:
        """Load the weights. The frame size is checked, since convolutions would accept any."""
        if frame_size != self.settings["env.frame_size"]:
            raise ConfigError(
                f"The encoder in {self._source} saw frames of {self.settings['env.frame_size']} "
                f"pixels, but these have {frame_size}. Resize them, or name another run."
            )
        try:
            encoder.load_state_dict({name: torch.tensor(x) for name, x in self._arrays.items()})
        except RuntimeError as error:
            raise ConfigError(
                f"The encoder in {self._source} does not fit these frames or settings. Match its "
                f"colour channels, its stack and its encoder. {error}"
            ) from None
