"""Encoders from a stack of frames to one latent volume."""

from typing import Literal, NamedTuple

from pydantic import Field
from torch import Tensor, nn

from rl_repr.networks.layers import Convolutions, convolved_shape, min_max
from rl_repr.settings import Settings

# (channels, kernel, stride) of each layer.
CONVOLUTIONS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "small": ((32, 5, 5), (64, 5, 5)),
}


class EncoderConfig(Settings):
    """The convolutions, and whether they see the whole stack or one frame at a time."""

    convolutions: Literal["nature", "small"] = "nature"
    fusion: Literal["early", "late"] = Field(
        "early", description="early encodes the whole stack; late encodes each frame, then fuses"
    )

    def latent_shape(self, frame_size: int) -> tuple[int, int, int]:
        """(d, h, w) for square frames; h is below 1 if they are too small."""
        return convolved_shape(frame_size, CONVOLUTIONS[self.convolutions])

    def build(self, stack_shape: tuple[int, int, int, int]) -> "Encoder":
        """An encoder for [F, C, H, W] stacks."""
        kind = StackEncoder if self.fusion == "early" else FrameEncoder
        return kind(self, stack_shape)


class Encoding(NamedTuple):
    """An encoded stack.

    Attributes:
        latent: [B, d, h, w] fp32, the input of the RL head.
        frame_latents: [B, F, d, h, w] from a per-frame encoder, else None.
    """

    latent: Tensor
    frame_latents: Tensor | None = None


class Encoder(nn.Module):
    """Maps [B, F, C, H, W] stacks in [0, 1] to an `Encoding`."""

    def __init__(self, config: EncoderConfig, in_channels: int, frame_size: int) -> None:
        super().__init__()
        self.latent_shape = config.latent_shape(frame_size)
        self.convolutions = Convolutions(in_channels, CONVOLUTIONS[config.convolutions])


class StackEncoder(Encoder):
    """Early fusion: the frames of a stack are the channels of one image."""

    def __init__(self, config: EncoderConfig, stack_shape: tuple[int, int, int, int]) -> None:
        frames, channels, size, _ = stack_shape
        super().__init__(config, frames * channels, size)

    def forward(self, stacks: Tensor) -> Encoding:
        return Encoding(self.convolutions(stacks.flatten(1, 2)).float())


class FrameEncoder(Encoder):
    """Late fusion (PSRL, section 3.1): encode each frame alone, then mix by a 1×1 convolution."""

    def __init__(self, config: EncoderConfig, stack_shape: tuple[int, int, int, int]) -> None:
        frames, channels, size, _ = stack_shape
        super().__init__(config, channels, size)
        depth = self.latent_shape[0]
        self.fusion = nn.Conv2d(frames * depth, depth, 1)

    def forward(self, stacks: Tensor) -> Encoding:
        frame_latents = self.encode_frames(stacks)
        return Encoding(self.fuse(frame_latents), frame_latents)

    def encode_frames(self, stacks: Tensor) -> Tensor:
        """[B, F, C, H, W] to [B, F, d, h, w], for any F."""
        return self.convolutions(stacks.flatten(0, 1)).unflatten(0, stacks.shape[:2])

    def fuse(self, frame_latents: Tensor) -> Tensor:
        """[B, F, d, h, w] to [B, d, h, w] in [0, 1]."""
        channels_last = frame_latents.permute(0, 3, 4, 1, 2).flatten(3).permute(0, 3, 1, 2)
        return min_max(self.fusion(channels_last).relu())
