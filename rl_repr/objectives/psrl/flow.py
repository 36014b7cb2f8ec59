"""Self-supervised correspondence (PSRL, section 3.1).

A flow c(a→b) lives on a's grid and points into b, so `warp(b, c)` resembles a. It has shape
[N, 2, h, w], holds (x, y), and counts in latent cells.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

# All pairs cost the square of this: for 35×35 cells, 12 GB at a batch of 512.
_MOST_CELLS_FOR_ALL_PAIRS = 256
# A CPU correlates a large batch in pieces, whose buffers are small enough to be used again.
_CELLS_IN_A_PIECE = 2**15


class Correlation(nn.Module):
    """The correlation volume of eq. 1. A small map multiplies all pairs of cells, and gathers."""

    pairs: Tensor
    inside: Tensor

    def __init__(self, height: int, width: int, radius: int) -> None:
        super().__init__()
        self.radius = radius
        span = torch.arange(-radius, radius + 1)
        y, x, dy, dx = torch.meshgrid(
            torch.arange(height), torch.arange(width), span, span, indexing="ij"
        )
        inside = (y + dy >= 0) & (y + dy < height) & (x + dx >= 0) & (x + dx < width)
        cell, neighbour = y * width + x, (y + dy) * width + x + dx
        pairs = cell * height * width + neighbour * inside
        self.register_buffer("pairs", pairs.flatten(), persistent=False)
        self.register_buffer("inside", inside.flatten().float(), persistent=False)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """V(p, δ) = a(p)·b(p + δ), zero outside the map.

        Args:
            a, b: [N, d, h, w] latents.

        Returns:
            [N, (2·radius + 1)², h, w], with δ in row-major order.
        """
        count, _, height, width = a.shape
        a, b = (latent.permute(0, 2, 3, 1) for latent in (a, b))  # [N, h, w, d]
        if height * width <= _MOST_CELLS_FOR_ALL_PAIRS:
            a, b = _standardise(a.flatten(1, 2), b.flatten(1, 2))
            volume = (a @ b.mT).flatten(1).gather(1, self.pairs.expand(count, -1)) * self.inside
        else:
            whole = a.is_cuda or torch.compiler.is_compiling()
            size = count if whole else max(_CELLS_IN_A_PIECE // (height * width), 1)
            # The gradient cuts the windows again, which is cheaper than keeping them.
            tiled = partial(checkpoint, _tiled, use_reentrant=False, preserve_rng_state=False)
            pieces = zip(a.split(size), b.split(size), strict=True)
            volume = torch.cat([tiled(*piece, self.radius) for piece in pieces])
        return volume.view(count, height, width, -1).permute(0, 3, 1, 2)


def _tiled(a: Tensor, b: Tensor, radius: int) -> Tensor:
    """Multiply each square tile of [N, h, w, d] `a` with the window of `b` around it.

    Windows hold each cell of `b` less than four times, where unfolding takes one for each offset.

    Returns:
        [N, h, w, (2·radius + 1)²].
    """
    _, height, width, depth = shape = a.shape
    a, b = (cells.view(shape) for cells in _standardise(a.flatten(1, 2), b.flatten(1, 2)))
    side, span = 2 * radius + 1, 4 * radius + 1  # of a tile, and of a window
    below, beside = -height % side, -width % side
    a = F.pad(a, (0, 0, 0, beside, 0, below))
    b = F.pad(b, (0, 0, radius, radius + beside, radius, radius + below))
    tiles = a.unflatten(2, (-1, side)).unflatten(1, (-1, side)).transpose(2, 3).flatten(3, 4)
    cells = torch.arange(b.numel() // depth, device=b.device).view(b.shape[:3])
    cells = cells.unfold(1, span, side).unfold(2, span, side).flatten()
    windows = b.flatten(0, 2).index_select(0, cells).view(*tiles.shape[:3], -1, depth)
    # The cell (y, x) of a tile meets its offset (dy, dx) at (y + dy, x + dx) of the window.
    met = torch.arange(span**2, device=b.device).view(span, span)
    met = met.unfold(0, side, 1).unfold(1, side, 1).reshape(side**2, side**2)
    near = (tiles @ windows.mT).gather(4, met.expand(*tiles.shape[:4], -1))
    near = near.unflatten(3, (side, side)).transpose(2, 3)
    return near.reshape(*a.shape[:3], -1)[:, :height, :width]


def _standardise(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Centre and scale [N, hw, d] cells. ReLU features all point one way, and no flow is learnt."""
    mean = (a.mean(dim=1, keepdim=True) + b.mean(dim=1, keepdim=True)) / 2
    return _unit(a - mean), _unit(b - mean)


def _unit(cells: Tensor) -> Tensor:
    # Two blank frames centre to rounding error, which the epsilon keeps from being magnified.
    return cells * (cells.square().sum(dim=-1, keepdim=True) + 1e-8).rsqrt()


class FlowNetwork(nn.Module):
    """From a correlation volume to a flow: three strided convolutions, then three refinements."""

    def __init__(self, offsets: int, width: int) -> None:
        super().__init__()
        self.contract = nn.ModuleList(
            nn.Conv2d(inputs, width, 3, stride=2, padding=1) for inputs in (offsets, width, width)
        )
        self.refine = nn.ModuleList(
            nn.Conv2d(width + 2 + skip, width, 3, padding=1) for skip in (width, width, offsets)
        )
        self.coarse_flows = nn.ModuleList(nn.Conv2d(width, 2, 3, padding=1) for _ in range(3))
        self.flow = nn.Conv2d(width, 2, 3, padding=1)
        # Start near no motion, but not at zero, which would stop gradients to the layers below.
        with torch.no_grad():
            for parameter in self.flow.parameters():
                parameter.mul_(0.1)

    def forward(self, volume: Tensor) -> Tensor:
        """[N, offsets, h, w] to a [N, 2, h, w] flow."""
        features, skips = volume, []
        for contract in self.contract:
            assert isinstance(contract, nn.Conv2d)
            skips.append(features)
            # On one cell the stride changes nothing, but oneDNN's bf16 gradient is then garbage.
            stride = 2 if features.shape[3] > 1 else 1
            features = F.conv2d(features, contract.weight, contract.bias, stride, padding=1).relu()
        for refine, coarse_flow in zip(self.refine, self.coarse_flows, strict=True):
            skip = skips.pop()
            coarse = torch.cat([features, coarse_flow(features)], dim=1)
            unpooled = F.interpolate(coarse, skip.shape[2:], mode="nearest-exact")
            features = refine(torch.cat([unpooled, skip.to(unpooled.dtype)], dim=1)).relu()
        return self.flow(features).float()


def warp(source: Tensor, flow: Tensor) -> Tensor:
    """source(p + flow(p)), bilinear, repeating the border.

    Args:
        source: [N, channels, h, w].
        flow: [N, 2, h, w].
    """
    height, width = source.shape[2:]
    x = flow[:, 0] + torch.arange(width, device=flow.device)
    y = flow[:, 1] + torch.arange(height, device=flow.device).unsqueeze(1)
    grid = torch.stack([x * (2 / (width - 1)), y * (2 / (height - 1))], dim=-1) - 1
    return F.grid_sample(source, grid, padding_mode="border", align_corners=True)


def photometric_error(*, image: Tensor, source: Tensor, flow: Tensor) -> Tensor:
    """The first term of eq. 2: [N] mean of |image − warp(source, flow)|.

    Args:
        image, source: [N, C, h, w] frames shrunk to the flow's size.
        flow: [N, 2, h, w] from `image` into `source`.
    """
    return (image - warp(source, flow)).abs().mean(dim=(1, 2, 3))


def roughness(flow: Tensor) -> Tensor:
    """The Charbonnier term of eq. 2: [N] mean of √(Δ² + 10⁻⁶) over neighbouring cells."""
    differences = torch.cat([flow.diff(dim=axis).flatten(1) for axis in (2, 3)], dim=1)
    return (differences.square() + 1e-6).sqrt().mean(dim=1)
