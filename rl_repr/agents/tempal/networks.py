"""TempAl's encoder E, and the branch that reads a history of its embeddings."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.agents.tempal.settings import TempAlConfig
from rl_repr.networks.encoders import CONVOLUTIONS
from rl_repr.networks.layers import (
    RELU_GAIN,
    Convolutions,
    convolved_shape,
    flatten,
    in_fp32,
    orthogonal,
)

_STATE_FEATURES = 256


class Embedder(nn.Module):
    """E of section III-A: one frame to a point on the unit sphere.

    Args:
        sees: Pixels, a grid or a state. The paper has only pixels.

    Attributes:
        version: The updates that it has had. It travels with the weights, for caches.
    """

    # The Nature convolutions, except that the last has 32 channels, as in the authors' code.
    LAYERS = ((32, 8, 4), (64, 4, 2), (32, 3, 1))
    at_reset = "kept"  # its pretraining would not be repeated

    version: Tensor

    def __init__(self, frame_shape: tuple[int, ...], config: TempAlConfig, sees: str = "pixels"):
        super().__init__()
        if sees == "state":
            layers = nn.Sequential(nn.Linear(frame_shape[0], _STATE_FEATURES), nn.ReLU())
            self.perceptron, features = orthogonal(layers, RELU_GAIN), _STATE_FEATURES
        else:
            sizes = CONVOLUTIONS["grid"] if sees == "grid" else self.LAYERS
            convolutions = Convolutions(frame_shape[0], sizes, whole_image=config.whole_image)
            self.convolutions = orthogonal(convolutions, RELU_GAIN)
            sides = map(convolutions.padded_size, frame_shape[1:])
            features = sizes[-1][0] * math.prod(convolved_shape(side, sizes)[1] for side in sides)
        self.output = orthogonal(nn.Linear(features, config.embedding_size), 1)
        self.register_buffer("version", torch.zeros(1, dtype=torch.int64))

    def forward(self, frames: Tensor) -> Tensor:
        """[N, C, H, W] in [0, 1], or [N, n] states, to [N, D] fp32."""
        is_state = frames.ndim == 2
        features = self.perceptron(frames) if is_state else flatten(self.convolutions(frames))
        with in_fp32(features):
            return F.normalize(self.output(features.float()), dim=1)


class HistoryBranch(nn.Module):
    """Section III-B: one small network for the policy, and another for the value."""

    def __init__(self, config: TempAlConfig, actions: int) -> None:
        super().__init__()
        self.policy = _history_network(config, actions, output_gain=0.01)
        self.value = _history_network(config, 1, output_gain=1)

    def forward(self, history: Tensor) -> tuple[Tensor, Tensor]:
        """[B, N, D] embeddings, oldest first, to [B, actions] logits and [B] values."""
        with in_fp32(history):
            return self.policy(history), self.value(history).squeeze(1)


def _history_network(config: TempAlConfig, outputs: int, *, output_gain: float) -> nn.Sequential:
    channels, hidden = config.history_channels, config.hidden_size
    return nn.Sequential(
        # Time steps are the channels, so each coordinate's past is mixed in the same way.
        orthogonal(nn.Conv1d(config.history_length, channels, 1), RELU_GAIN),
        nn.ReLU(),
        nn.Flatten(),
        orthogonal(nn.Linear(channels * config.embedding_size, hidden), RELU_GAIN),
        nn.ReLU(),
        orthogonal(nn.Linear(hidden, outputs), output_gain),
    )
