"""Small pieces that several networks share."""

import math
from collections.abc import Iterable
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# (channels, kernel, stride) of unpadded convolutions, each followed by a ReLU.
Layers = Iterable[tuple[int, int, int]]
Module = TypeVar("Module", bound=nn.Module)

RELU_GAIN = math.sqrt(2)


class FoldingConv2d(nn.Conv2d):
    """An unpadded convolution, with a faster gradient on a CPU.

    In channels-last memory, s neighbouring pixels can be viewed as one pixel with s times the
    channels. A stride of s along the width then becomes a stride of 1, which oneDNN does faster.
    """

    def forward(self, images: Tensor) -> Tensor:
        stride = self.stride[0]
        divides = stride > 1 and images.shape[3] % stride == self.kernel_size[1] % stride == 0
        if not (divides and images.is_cpu and torch.is_grad_enabled()):
            return super().forward(images)
        return F.conv2d(_fold(images, stride), _fold(self.weight, stride), self.bias, (stride, 1))


def _fold(maps: Tensor, pixels: int) -> Tensor:
    """Reshape [N, C, H, W] to [N, pixels·C, H, W / pixels]."""
    return maps.permute(0, 2, 3, 1).unflatten(2, (-1, pixels)).flatten(3).permute(0, 3, 1, 2)


class Convolutions(nn.Sequential):
    """Maps [N, channels, H, W] to [N, d, h, w], channels-last.

    Args:
        whole_image: Pad with black below and to the right, so that the strides skip no pixel. This
            only adds cells to the output; the other cells see the same pixels as before.
    """

    def __init__(
        self, in_channels: int, layers: Layers, dropout: float = 0, *, whole_image: bool
    ) -> None:
        super().__init__()
        self.layers, self.whole_image = tuple(layers), whole_image
        for channels, kernel, stride in self.layers:
            self.append(FoldingConv2d(in_channels, channels, kernel, stride))
            self.append(nn.ReLU(inplace=True))
            if dropout:
                self.append(nn.Dropout(dropout))
            in_channels = channels

    def padded_size(self, size: int) -> int:
        """Return the side of an image after padding."""
        return covering_size(size, self.layers) if self.whole_image else size

    def forward(self, images: Tensor) -> Tensor:
        below, beside = (self.padded_size(size) - size for size in images.shape[2:])
        features = as_channels_last(images, below=below, beside=beside)
        for layer in self:
            features = layer(features)
        return features


def as_channels_last(images: Tensor, *, below: int = 0, beside: int = 0) -> Tensor:
    """Lay out [N, C, H, W] images for a first convolution, with that many more rows and columns."""
    if images.is_cpu and torch.is_autocast_enabled("cpu"):  # half as many bytes to rearrange
        images = images.to(torch.get_autocast_dtype("cpu"))
    pixels = images.permute(0, 2, 3, 1)
    if below or beside:
        pixels = F.pad(pixels, (0, 0, 0, beside, 0, below))
    # Unlike `to(memory_format=...)`, this copies nothing when there is one channel.
    return pixels.flatten().view(pixels.shape).permute(0, 3, 1, 2)


def receptive_field(layers: Layers) -> tuple[int, int]:
    """Return the size of one cell's receptive field and the stride between cells, in pixels."""
    field, step = 1, 1
    for _, kernel, stride in layers:
        field, step = field + (kernel - 1) * step, step * stride
    return field, step


def covering_size(frame_size: int, layers: Layers) -> int:
    """Return the smallest size, from `frame_size` up, at which no layer drops a row."""
    field, step = receptive_field(layers)
    return frame_size + (field - frame_size) % step


def convolved_shape(frame_size: int, layers: Layers) -> tuple[int, int, int]:
    """Return the output's (d, h, w) for square frames. If they are too small, h is below 1."""
    for channels, kernel, stride in layers:
        depth, frame_size = channels, (frame_size - kernel) // stride + 1
    return depth, frame_size, frame_size


@torch.no_grad()
def orthogonal(module: Module, gain: float, *, centre_only: bool = False) -> Module:
    """Give every layer in `module` orthogonal weights and zero biases (Saxe et al. 2014).

    Args:
        centre_only: Zero all but the middle tap of 2D kernels (Xiao et al. 2018).
    """
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d):
            assert layer.bias is not None
            weight = layer.weight.zero_()
            if centre_only and weight.ndim == 4:
                weight = weight[:, :, weight.shape[2] // 2, weight.shape[3] // 2]
            weight.copy_(nn.init.orthogonal_(weight.new_empty(weight.shape), gain))
            layer.bias.zero_()
    return module


def xavier(module: Module) -> Module:
    """Give every layer in `module` uniform weights (Glorot and Bengio 2010) and zero biases."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            assert layer.bias is not None
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return module


@torch.no_grad()
def truncated_normal(layer: Module, scale: float = 1, fan_in: int | None = None) -> Module:
    """Give one layer zero biases, and weights of deviation `scale` / √fan-in, cut at two."""
    weight, bias = layer.get_parameter("weight"), layer.get_parameter("bias")
    nn.init.trunc_normal_(weight, a=-2, b=2)
    weight.mul_(scale * 1.1368 / math.sqrt(fan_in or weight[0].numel()))  # 1.1368 undoes the cut
    bias.zero_()
    return layer


def to_unit_range(frames: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Convert bytes to floats in [0, 1]. States are floats already, and stay as they are."""
    return frames if frames.is_floating_point() else frames.to(dtype).div_(255)


def gather_stacks(frames: Tensor, indices: Tensor) -> Tensor:
    """Gather [N, C, H, W] frames at [B, F] indices into channels-last [B, F, C, H, W] stacks.

    Bytes are much cheaper to rearrange than the floats that they become.
    """
    planes = (frames.index_select(0, column).permute(0, 2, 3, 1) for column in indices.T)
    return torch.stack(list(planes), dim=3).permute(0, 3, 4, 1, 2)


def in_fp32(inputs: Tensor) -> torch.autocast:
    """Suspend bf16 for a network's outputs, which must tell close values apart."""
    return torch.autocast(inputs.device.type, enabled=False)


def min_max(latent: Tensor) -> Tensor:
    """Scale each sample of [B, d, h, w] to [0, 1], in fp32."""
    latent = latent.float()
    low = latent.amin(dim=(1, 2, 3), keepdim=True)
    high = latent.amax(dim=(1, 2, 3), keepdim=True)
    return (latent - low) * (high - low + 1e-5).reciprocal()  # a quotient's gradient costs more


def flatten(latent: Tensor) -> Tensor:
    """Flatten [B, d, h, w] to [B, h·w·d], which needs no copy in channels-last memory."""
    return latent.permute(0, 2, 3, 1).flatten(1)
