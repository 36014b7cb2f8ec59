"""DreamerV3's convolutions: four that halve an image, and four that double one."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.networks.layers import as_channels_last, truncated_normal

WIDTHS = (2, 3, 4, 4)  # times the depth


class NormedSiLU(nn.RMSNorm):
    """RMS normalisation of the last axis in fp32, with a learnt scale, and then SiLU."""

    def __init__(self, size: int) -> None:
        super().__init__(size, eps=1e-4)

    def forward(self, features: Tensor) -> Tensor:
        return F.silu(super().forward(features.float()))


class _OverChannels(NormedSiLU):
    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _Pool(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        if not (maps.is_cpu and maps.requires_grad):
            return F.max_pool2d(maps, 2, ceil_mode=True)
        # On a CPU, the pool's own gradient is slow where there are few channels.
        _, places = F.max_pool2d(maps.detach(), 2, ceil_mode=True, return_indices=True)
        pixels, chosen = (x.permute(0, 2, 3, 1).flatten(1, 2) for x in (maps, places))
        return pixels.gather(1, chosen).unflatten(1, places.shape[2:]).permute(0, 3, 1, 2)


class Pooled(nn.Sequential):
    """Maps [N, channels, 64, 64] to [N, 4·depth, 4, 4]. An odd side is rounded up."""

    windows = ((2, 2),) * 4

    def __init__(self, channels: int, depth: int, dropout: float) -> None:
        super().__init__()
        for inputs, outputs in pairwise([channels, *(depth * width for width in WIDTHS)]):
            self.append(truncated_normal(nn.Conv2d(inputs, outputs, 5, padding=2)))
            self.extend([_Pool(), _OverChannels(outputs)])
            self.append(nn.Dropout(dropout))

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(as_channels_last(images))  # type: ignore[no-untyped-call]


class Unpooled(nn.Sequential):
    """Maps [N, 4·depth, h, w] to [N, channels, 16·h, 16·w] logits."""

    def __init__(self, depth: int, channels: int) -> None:
        super().__init__()
        for inputs, outputs in pairwise([*(depth * width for width in WIDTHS[::-1]), channels]):
            self.extend([_OverChannels(inputs), truncated_normal(DoublingConv2d(inputs, outputs))])


class DoublingConv2d(nn.Conv2d):
    """Repeats each pixel 2×2 times, and then convolves with a padded 5×5 kernel.

    Taps that meet copies of one pixel are added up first. That leaves a 3×3 convolution of the
    small image for each of the four copies, with about a third of the products.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 5)

    def forward(self, maps: Tensor) -> Tensor:
        assert self.bias is not None
        summed = 4 * F.avg_pool2d(F.pad(self.weight, (1, 1, 1, 1)), 2, stride=1)
        kernels = torch.cat([summed[..., y::2, x::2] for y in (1, 0) for x in (1, 0)])
        copies = F.conv2d(maps, kernels, self.bias.repeat(4), padding=1)
        count, _, height, width = copies.shape
        pixels = copies.permute(0, 2, 3, 1).unflatten(3, (2, -1)).transpose(2, 3)
        return pixels.reshape(count, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)
