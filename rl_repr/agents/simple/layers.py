"""Small parts of SimPLe's video model. Feature maps are [B, H, W, channels] throughout."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.networks.padded import padding


def standardized(frames: Tensor) -> Tensor:
    """[B, C, H, W] bytes to [B, H, W, C] floats, with mean 0 and deviation 1 in each channel."""
    variance, mean = torch.var_mean(frames.float(), dim=(2, 3), correction=0, keepdim=True)
    least = frames.shape[2:].numel() ** -0.5
    return ((frames - mean) / variance.sqrt().clamp(min=least)).permute(0, 2, 3, 1)


class Conv(nn.Conv2d):
    """A convolution that leaves ⌈side / stride⌉ cells."""

    def forward(self, maps: Tensor) -> Tensor:
        window = self.kernel_size[0], self.stride[0]
        rows, columns = (padding(side, *window) for side in maps.shape[1:3])
        maps = F.pad(maps, (0, 0, *columns, *rows))
        return super().forward(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Inject(nn.Module):
    """Scales and shifts each channel by a [B, size] vector."""

    def __init__(self, size: int, channels: int) -> None:
        super().__init__()
        self.layer = nn.Linear(size, 2 * channels)

    def forward(self, maps: Tensor, vector: Tensor) -> Tensor:
        gate, shift = self.layer(vector)[:, None, None].chunk(2, dim=3)
        return torch.addcmul(shift, maps, gate.sigmoid())


class Position(nn.Module):
    """Adds sines and cosines of the row to half the channels, and of the column to the rest."""

    signal: Tensor

    def __init__(self, height: int, width: int, channels: int) -> None:
        super().__init__()
        rates = torch.logspace(0, -4, channels // 4)
        grid = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        waves = [
            wave(place[..., None] * rates) for place in grid for wave in (torch.sin, torch.cos)
        ]
        self.register_buffer("signal", torch.cat(waves, dim=2), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.signal
