"""The convolutional networks of BBF and SR-SPR, which pad as TensorFlow and JAX do.

A layer with stride s leaves ⌈side / s⌉ cells. Where its padding is odd, the extra row comes last.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.networks.layers import FoldingConv2d, as_channels_last


def padding(side: int, kernel: int, stride: int) -> tuple[int, int]:
    """Return the rows to add before and after."""
    total = max(kernel - (side % stride or stride), 0)
    return total // 2, total - total // 2


def first_centre_and_stride(side: int, windows: Iterable[tuple[int, int]]) -> tuple[float, int]:
    """Locate the output's cells in pixels, given each strided layer's kernel and stride."""
    centre, step = 0.0, 1
    for kernel, stride in windows:
        centre += step * ((kernel - 1) / 2 - padding(side, kernel, stride)[0])
        side, step = -(-side // stride), step * stride
    return centre, step


class PaddedNature(nn.Module):
    """DQN's three layers as Dopamine has them. They map 84×84 pixels to 64×11×11."""

    windows = ((8, 4), (4, 2))

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.strided = nn.ModuleList(
            FoldingConv2d(inputs, outputs, *window)
            for inputs, outputs, window in zip((channels, 32), (32, 64), self.windows, strict=True)
        )
        self.last, self.dropout = nn.Conv2d(64, 64, 3, padding=1), nn.Dropout(dropout)

    def forward(self, images: Tensor) -> Tensor:
        features = as_channels_last(images)
        for layer, window in zip(self.strided, self.windows, strict=True):
            rows, columns = (padding(side, *window) for side in features.shape[2:])
            features = self.dropout(layer(F.pad(features, (*columns, *rows))).relu_())
        return self.dropout(self.last(features).relu_())


class Impala(nn.Sequential):
    """IMPALA's residual network (Espeholt et al. 2018). It maps 84×84 pixels to 32·width×11×11."""

    windows = ((3, 2),) * 3

    def __init__(self, channels: int, width: int, dropout: float) -> None:
        super().__init__()
        for depth in (16 * width, 32 * width, 32 * width):
            self.append(nn.Conv2d(channels, depth, 3, padding=1))
            self.extend([_Pool(), _Residual(depth, dropout), _Residual(depth, dropout)])
            channels = depth

    def forward(self, images: Tensor) -> Tensor:
        features = as_channels_last(images)
        for layer in self:
            features = layer(features)
        return features.relu()


class _Pool(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        before = [padding(side, 3, 2)[0] for side in features.shape[2:]]
        eager_cpu = features.is_cpu and not torch.compiler.is_compiling()
        if any(before) or features.requires_grad or not eager_cpu:
            # Rounding up adds the row after, without the copy that padding would make.
            return F.max_pool2d(features, 3, 2, before, ceil_mode=True)
        # torch's own also notes where each maximum was, which takes a CPU as long again.
        for axis in (2, 3):
            even, odd = features.unflatten(axis, (-1, 2)).unbind(axis + 1)
            features, inner = even.maximum(odd), even.shape[axis] - 1
            features.narrow(axis, 0, inner).clamp_(min=even.narrow(axis, 1, inner))
        return features


class _Residual(nn.Module):
    def __init__(self, depth: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(depth, depth, 3, padding=1) for _ in range(2))
        self.dropout = nn.Dropout(dropout)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(self.dropout(self.first(features.relu()).relu_()))
