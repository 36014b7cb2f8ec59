"""The correlation volume (PSRL, eq. 1), from which a flow is estimated."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

# Correlating all pairs takes quadratic memory: 12 GB for 35×35 cells at a batch of 512.
_MOST_CELLS_FOR_ALL_PAIRS = 256
# A CPU correlates a large batch in pieces, whose buffers are small enough to be used again.
_CELLS_IN_A_PIECE = 2**15


class Correlation(nn.Module):
    """The part of eq. 1's volume that changes sign when time is reversed.

    The volume itself mostly shows how a scene resembles itself, which says nothing of motion.
    """

    pairs: Tensor
    reversed: Tensor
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
        offsets = len(span) ** 2
        opposite = neighbour * offsets + (radius - dy) * len(span) + radius - dx
        self.register_buffer("reversed", (opposite * inside).flatten(), persistent=False)
        self.register_buffer("inside", inside.flatten().float(), persistent=False)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """Compute a(p)·b(p + δ) − b(p)·a(p + δ). It is zero outside the map and if a equals b.

        Args:
            a, b: [N, d, h, w] latents.

        Returns:
            [N, (2·radius + 1)², h, w], with δ in row-major order.
        """
        count, _, height, width = a.shape
        a, b = (latent.permute(0, 2, 3, 1) for latent in (a, b))  # [N, h, w, d]
        if height * width <= _MOST_CELLS_FOR_ALL_PAIRS:
            a, change = _start_and_change(a.flatten(1, 2), b.flatten(1, 2))
            volume = (a @ change.mT).flatten(1).gather(1, self.pairs.expand(count, -1))
        else:
            whole = a.is_cuda or torch.compiler.is_compiling()
            size = count if whole else max(_CELLS_IN_A_PIECE // (height * width), 1)
            # The backward pass recomputes the windows, which is cheaper than keeping them.
            tiled = partial(checkpoint, _tiled, use_reentrant=False, preserve_rng_state=False)
            pieces = zip(a.split(size), b.split(size), strict=True)
            volume = torch.cat([tiled(*piece, self.radius) for piece in pieces]).flatten(1)
        # The second product at (p, δ) is the first at (p + δ, −δ).
        volume = (volume - volume.gather(1, self.reversed.expand(count, -1))) * self.inside
        return volume.view(count, height, width, -1).permute(0, 3, 1, 2)


def _tiled(a: Tensor, b: Tensor, radius: int) -> Tensor:
    """Multiply each square tile of [N, h, w, d] `a` with the window of `b` − `a` around it.

    The windows hold each cell fewer than four times, where unfolding would copy it for each offset.

    Returns:
        [N, h, w, (2·radius + 1)²].
    """
    _, height, width, depth = shape = a.shape
    a, b = (cells.view(shape) for cells in _start_and_change(a.flatten(1, 2), b.flatten(1, 2)))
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


def _start_and_change(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Normalise [N, hw, d] cells. Return a and b − a, which gives b's volume with less rounding."""
    # Without centring, ReLU features all point the same way, and no flow is learnt.
    mean = (a.mean(dim=1, keepdim=True) + b.mean(dim=1, keepdim=True)) / 2
    start = _unit(a - mean)
    return start, _unit(b - mean) - start


def _unit(cells: Tensor) -> Tensor:
    # Two blank frames centre to rounding error, which the epsilon keeps from being magnified.
    return cells * (cells.square().sum(dim=-1, keepdim=True) + 1e-8).rsqrt()
