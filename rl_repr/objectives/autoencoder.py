"""The regularised autoencoder of SAC+AE (Yarats et al. 2019)."""

import math
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from rl_repr.compute import shares
from rl_repr.config import ObjectiveConfig, RunConfig
from rl_repr.networks.layers import RELU_GAIN, Convolutions, orthogonal
from rl_repr.networks.linear import Linear
from rl_repr.networks.padded import Impala, PaddedNature
from rl_repr.networks.pooled import Pooled
from rl_repr.objectives.base import Objective
from rl_repr.objectives.host import Context, Host


class AutoencoderConfig(ObjectiveConfig):
    bits: int = Field(
        5, ge=1, le=8, description="The reconstruction target keeps this many bits of each pixel."
    )
    feature_penalty: float = Field(
        1e-6, ge=0, description="The weight of the penalty ½‖features‖²."
    )
    weight_decay: float = Field(1e-7, ge=0, description="The weight decay applied to the decoder.")

    def refusal(self, run: RunConfig) -> str | None:
        if run.encoder.type is None:
            return None
        return "its decoder mirrors the built-in convolutions. Remove encoder.type."


def dithered(pixels: Tensor, bits: int) -> Tensor:
    """Quantise pixels in [0, 1] to `bits`, add uniform noise, and shift them to [−½, ½]."""
    bins = ((pixels * 255).round() / 2 ** (8 - bits)).floor()
    return (bins + shares.drawn_like(torch.rand_like, bins)) / 2**bits - 0.5


class Autoencoder(Objective):
    """Decodes the head's projection back into the stack."""

    Config = AutoencoderConfig
    splits_batches = True

    def __init__(self, config: AutoencoderConfig, host: Host) -> None:
        super().__init__(config, host)
        frames, channels, *sides = host.encoder.stack_shape
        shape = host.encoder.latent_shape
        self.expand = orthogonal(Linear(host.head.projection_size, math.prod(shape)), 1)
        convolutions = host.encoder.convolutions
        if isinstance(convolutions, Impala | PaddedNature | Pooled):
            self.decoder = _enlarge(shape[0], frames * channels, convolutions.windows)
        else:
            assert isinstance(convolutions, Convolutions)
            sides = list(map(convolutions.padded_size, sides))
            self.decoder = _mirror(convolutions, frames * channels, sides)
        orthogonal(self.decoder, RELU_GAIN, centre_only=host.encoder.centre_only)

    def forward(self, context: Context) -> tuple[Tensor, dict[str, Tensor]]:
        config, query = self.config, context.query
        features = self.host.project(query.latent)
        depth, height, width = self.host.encoder.latent_shape
        cells = self.expand(features).view(-1, height, width, depth).permute(0, 3, 1, 2)
        with self.host.autocast():
            decoded = self.decoder(cells).float()
        target = dithered(query.pixels.flatten(1, 2), config.bits)
        decoded = decoded[..., : target.shape[2], : target.shape[3]]  # without the padding
        error = (decoded - target).square().mean(dim=(1, 2, 3))
        # With Adam, this penalty is the same as the optimiser's weight decay.
        decay = config.weight_decay * sum(p.square().sum() for p in self.parameters())
        penalty = (config.feature_penalty * features.square().sum(dim=1) + decay) / 2
        return error + penalty, {"error": error}


def _mirror(convolutions: nn.Module, out_channels: int, sides: list[int]) -> nn.Sequential:
    """Build transposed convolutions, each after a ReLU, that undo `convolutions`' shapes."""
    layers: list[nn.Module] = []
    for layer in convolutions.modules():
        if isinstance(layer, nn.Conv2d):
            kernel, stride, channels = layer.kernel_size[0], layer.stride[0], layer.out_channels
            dropped = ((sides[0] - kernel) % stride, (sides[1] - kernel) % stride)
            sides = [(side - kernel) // stride + 1 for side in sides]
            undo = nn.ConvTranspose2d(channels, out_channels, kernel, stride, 0, dropped)
            layers[:0], out_channels = [nn.ReLU(), undo], channels
    return nn.Sequential(*layers)


def _enlarge(depth: int, out_channels: int, windows: Sequence[tuple[int, int]]) -> nn.Sequential:
    """Like `_mirror`, for a padded network. Each layer undoes one stride, and halves the depth."""
    layers = nn.Sequential()
    for left, (_, stride) in reversed([*enumerate(windows)]):
        channels = depth // 2 if left else out_channels
        layers.append(nn.ReLU())
        layers.append(nn.ConvTranspose2d(depth, channels, 2 * stride, stride, stride // 2))
        depth = channels
    return layers
