"""Encoders from a stack of frames to one latent volume."""

import math
from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from rl_repr.errors import ConfigError
from rl_repr.networks.layers import RELU_GAIN, Convolutions, Layers, min_max, orthogonal
from rl_repr.networks.padded import Impala, PaddedNature
from rl_repr.networks.pooled import Pooled
from rl_repr.plugins import load_class
from rl_repr.settings import Settings

# (channels, kernel, stride) of each layer.
CONVOLUTIONS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "small": ((32, 5, 5), (64, 5, 5)),
    "control": ((32, 3, 2), (32, 3, 1), (32, 3, 1), (32, 3, 1)),
    "compact": ((32, 8, 4), (32, 3, 2), (32, 3, 1)),
    "grid": ((32, 3, 1),),
    "shallow": ((32, 5, 2), (32, 5, 2)),
    "world-models": ((32, 4, 2), (64, 4, 2), (128, 4, 2), (256, 4, 2)),
}


class EncoderConfig(Settings):
    """These settings choose the network that encodes a stack of frames.

    Your own network can extend this class with more settings.
    """

    type: str | None = Field(
        None, description="Your own network, as module:Class, replaces the built-in convolutions."
    )
    convolutions: Literal[
        "nature",
        "small",
        "control",
        "compact",
        "grid",
        "impala",
        "padded-nature",
        "shallow",
        "world-models",
        "pooled",
    ] = Field(
        "nature",
        description="The convolutional layers come from DQN (nature), Data-Efficient Rainbow "
        "(small), SAC+AE (control), BBF (impala), SR-SPR (padded-nature), SimPLe's policy "
        "(shallow), PlaNet and Dreamer (world-models) or DreamerV3 (pooled). The compact layers "
        "are a lighter version of control, and grid is one 3×3 layer, as in MinAtar's paper.",
    )
    impala_width: int = Field(
        1, ge=1, le=16, description="The impala layers have this many times 16, 32 and 32 channels."
    )
    depth: int | None = Field(
        None,
        ge=2,
        le=256,
        multiple_of=2,
        description="The world-models and pooled layers, and their decoders, have multiples of "
        "this many channels. With null it is 32, or what agent.size gives.",
    )
    zero_centred: bool = Field(
        False, description="The encoder sees pixels from −½ to ½, instead of from 0 to 1."
    )
    whole_image: bool = Field(
        True,
        description="Frames are padded so that the strides skip none of their last rows or "
        "columns.",
    )
    dropout: float = Field(
        0,
        ge=0,
        lt=1,
        description="The dropout probability after each convolution. It is off when acting.",
    )
    fusion: Literal["early", "late"] = Field(
        "early",
        description="Early fusion encodes the whole stack as one image. Late fusion encodes each "
        "frame separately and then mixes the results.",
    )
    rescale: bool = Field(
        False, description="Each latent is rescaled to [0, 1]. Late fusion always does this."
    )

    @property
    def unpadded(self) -> bool:
        """Whether the network is one of `CONVOLUTIONS`."""
        return self.type is None and self.convolutions in CONVOLUTIONS

    @property
    def depth_in_effect(self) -> int | None:
        """`depth`, if these convolutions use it. Only then is it stored, for a decoder to use."""
        return None if "depth" in self.unused() else self.depth

    @property
    def layers(self) -> Layers:
        """The convolutions of an `unpadded` network."""
        depth = self.depth_in_effect or 32
        return [(width * depth // 32, *rest) for width, *rest in CONVOLUTIONS[self.convolutions]]  # type: ignore[misc]

    def unused(self) -> dict[str, str]:
        unused = {"rescale": "late fusion always rescales"} if self.fusion == "late" else {}
        if self.type is not None:
            built_in = ("convolutions", "whole_image", "dropout", "impala_width", "depth")
            return unused | dict.fromkeys(built_in, "encoder.type names a network")
        if self.convolutions != "impala":
            unused["impala_width"] = "encoder.convolutions is not impala"
        if self.convolutions not in ("world-models", "pooled"):
            unused["depth"] = "encoder.convolutions is neither world-models nor pooled"
        if not self.unpadded:
            unused["whole_image"] = f"the {self.convolutions} convolutions skip no pixel anyway"
        return unused

    def build_convolutions(self, channels: int) -> nn.Module:
        if self.type is not None:
            return load_class(self.type)(self, channels)
        if self.convolutions == "impala":
            return Impala(channels, self.impala_width, self.dropout)
        if self.convolutions == "padded-nature":
            return PaddedNature(channels, self.dropout)
        if self.convolutions == "pooled":
            return Pooled(channels, self.depth or 32, self.dropout)
        return Convolutions(channels, self.layers, self.dropout, whole_image=self.whole_image)

    def build(self, stack_shape: tuple[int, ...], state_width: int = 0) -> "Encoder":
        """Build an encoder for [F, C, H, W] stacks or [F, D] states."""
        if len(stack_shape) == 2:
            return StateEncoder(stack_shape, state_width)
        kind = StackEncoder if self.fusion == "early" else FrameEncoder
        return kind(self, stack_shape)


def encoder_settings(type_name: object) -> type[EncoderConfig]:
    """Return the class of the settings under `encoder`, given its `type`."""
    if type_name is None:
        return EncoderConfig
    return getattr(load_class(type_name, nn.Module, EncoderConfig), "Config", EncoderConfig)


class Encoding(NamedTuple):
    """An encoded stack.

    Attributes:
        latent: [B, d, h, w] fp32, the input of the RL head.
        frame_latents: [B, F, d, h, w] from a per-frame encoder, else None.
    """

    latent: Tensor
    frame_latents: Tensor | None = None


class Encoder(nn.Module):
    """Maps [B, *stack_shape] stacks to an `Encoding` whose latent is [B, *latent_shape]."""

    stack_shape: tuple[int, ...]
    latent_shape: tuple[int, int, int]
    centre_only = False
    rescales = False  # whether each latent spans [0, 1]
    at_reset = "shrunk"

    def make_orthogonal(self, *, centre_only: bool = False) -> None:
        """Reinitialise orthogonally. `centre_only` zeroes all but each kernel's middle tap."""

    def built_in_parts(self) -> nn.ModuleList:
        """The layers that an agent may initialise in its own way."""
        return nn.ModuleList(self.children())


class StateEncoder(Encoder):
    """Makes a stack of states a latent of one cell, through a layer of `width` if that is set."""

    def __init__(self, stack_shape: tuple[int, ...], width: int = 0) -> None:
        super().__init__()
        inputs = math.prod(stack_shape)
        self.stack_shape, self.latent_shape = stack_shape, (width or inputs, 1, 1)
        self.layers = nn.Sequential(nn.Linear(inputs, width), nn.ReLU()) if width else nn.Identity()

    def forward(self, states: Tensor) -> Encoding:
        return Encoding(self.layers(states.flatten(1)).float().view(-1, *self.latent_shape))


class _PixelEncoder(Encoder):
    def __init__(self, config: EncoderConfig, stack_shape: tuple[int, ...], channels: int) -> None:
        super().__init__()
        self.config, self.stack_shape = config, stack_shape
        self.convolutions = config.build_convolutions(channels)
        with torch.no_grad():
            found = self.convolutions.eval()(torch.zeros(2, channels, *stack_shape[2:]))
        self.convolutions.train()
        if not isinstance(found, Tensor) or found.ndim not in (2, 4):
            raise ConfigError(f"{config.type} must return a tensor, [N, d, h, w] or [N, d].")
        self.latent_shape = (*found.shape[1:], 1, 1)[:3]  # type: ignore[assignment]

    def convolve(self, images: Tensor) -> Tensor:
        """Map [N, channels, H, W] images in [0, 1] to [N, d, h, w]."""
        features = self.convolutions(images - 0.5 if self.config.zero_centred else images)
        return features if features.ndim == 4 else features[..., None, None]

    def make_orthogonal(self, *, centre_only: bool = False) -> None:
        self.centre_only = centre_only
        orthogonal(self.built_in_parts(), RELU_GAIN, centre_only=centre_only)

    def built_in_parts(self) -> nn.ModuleList:
        users = self.convolutions if self.config.type else None
        return nn.ModuleList(part for part in self.children() if part is not users)


class StackEncoder(_PixelEncoder):
    """Early fusion: the frames of a stack are the channels of one image."""

    def __init__(self, config: EncoderConfig, stack_shape: tuple[int, ...]) -> None:
        super().__init__(config, stack_shape, stack_shape[0] * stack_shape[1])
        self.rescales = config.rescale

    def forward(self, stacks: Tensor) -> Encoding:
        latent = self.convolve(stacks.flatten(1, 2)).float()
        return Encoding(min_max(latent) if self.rescales else latent)


class FrameEncoder(_PixelEncoder):
    """Late fusion (PSRL, section 3.1): encode each frame alone, then mix by a 1×1 convolution."""

    rescales = True

    def __init__(self, config: EncoderConfig, stack_shape: tuple[int, ...]) -> None:
        super().__init__(config, stack_shape, stack_shape[1])
        depth = self.latent_shape[0]
        self.fusion = nn.Conv2d(stack_shape[0] * depth, depth, 1)

    def forward(self, stacks: Tensor) -> Encoding:
        frame_latents = self.encode_frames(stacks)
        return Encoding(self.fuse(frame_latents), frame_latents)

    def encode_frames(self, stacks: Tensor) -> Tensor:
        """Map [B, F, C, H, W] to [B, F, d, h, w], for any F."""
        return self.convolve(stacks.flatten(0, 1)).unflatten(0, stacks.shape[:2])

    def fuse(self, frame_latents: Tensor) -> Tensor:
        """Mix [B, F, d, h, w] into [B, d, h, w] in [0, 1]."""
        channels_last = frame_latents.permute(0, 3, 4, 1, 2).flatten(3).permute(0, 3, 1, 2)
        return min_max(self.fusion(channels_last).relu())
