"""The correspondence module C (PSRL, section 3.1), and warping by its flows.

A flow c(a→b) lives on a's grid and points into b, so `warp(b, c)` resembles a. It has shape
[N, 2, rows, columns], and holds (x, y).
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.compute import mps
from rl_repr.networks.encoders import Encoder
from rl_repr.networks.layers import Convolutions, receptive_field
from rl_repr.networks.padded import Impala, PaddedNature, first_centre_and_stride
from rl_repr.networks.pooled import Pooled
from rl_repr.objectives.psrl.correlation import Correlation

_PIXELS_BETWEEN_VECTORS = 4
# Motion by a fraction of a cell changes the volume's cosines little.
_VOLUME_GAIN = 4


class Grid(NamedTuple):
    """Evenly spaced windows along one axis of a frame, measured in its pixels."""

    size: int
    stride: float
    field: float

    def centres(self) -> Tensor:
        return (self.field - 1) / 2 + self.stride * torch.arange(self.size)


def latent_grids(encoder: Encoder) -> tuple[Grid, Grid]:
    """Locate the latent's rows and columns in the frame. A custom encoder's tile it evenly."""
    convolutions = encoder.get_submodule("convolutions")

    def grid(cells: int, pixels: int) -> Grid:
        if type(convolutions) in (Impala, PaddedNature, Pooled):
            centre, stride = first_centre_and_stride(pixels, convolutions.windows)  # type: ignore[arg-type]
            return Grid(cells, stride, 2 * centre + 1)
        if type(convolutions) is not Convolutions:  # a subclass may have more layers
            return Grid(cells, pixels / cells, pixels / cells)
        field, stride = receptive_field(convolutions.layers)
        return Grid(cells, stride, field)

    rows, columns = map(grid, encoder.latent_shape[1:], encoder.stack_shape[2:])
    return rows, columns


class Resample(nn.Module):
    """Resamples a flow bilinearly onto another grid, and expresses it in that grid's cells."""

    down: Tensor
    across: Tensor
    cell: Tensor

    def __init__(self, source: tuple[Grid, Grid], target: tuple[Grid, Grid]) -> None:
        super().__init__()
        for name, old, new in zip(("down", "across"), source, target, strict=True):
            places = ((new.centres() - old.centres()[0]) / old.stride).clamp(0, old.size - 1)
            shares = (1 - (places.unsqueeze(1) - torch.arange(old.size)).abs()).clamp(min=0)
            self.register_buffer(name, shares, persistent=False)
        cell = torch.tensor([target[1].stride, target[0].stride]).view(2, 1, 1)
        self.register_buffer("cell", cell, persistent=False)

    def forward(self, flow: Tensor) -> Tensor:
        """Resample a [N, 2, rows, columns] flow that is given in pixels."""
        return self.down @ flow @ self.across.T / self.cell


class FlowNetwork(nn.Module):
    """The module C: a correlation volume, three strided convolutions, and three refinements.

    It has no biases, so where the volume is zero, as between equal frames, the flow is too.

    Attributes:
        grids: The positions of the flow's rows and columns. Each latent cell adds to all vectors in
            its receptive field, so the flow is finer than the latent and reaches the edges.
    """

    at_reset = "shrunk"
    cell: Tensor
    places: Tensor

    def __init__(self, encoder: Encoder, radius: int) -> None:
        super().__init__()
        width, offsets = encoder.latent_shape[0], (2 * radius + 1) ** 2
        rows, columns = cells = latent_grids(encoder)
        self.correlation = Correlation(rows.size, columns.size, radius)
        self.contract = nn.ModuleList(_conv(inputs, width) for inputs in (offsets, width, width))
        self.refine = nn.ModuleList(
            _conv(width + 2 + skip, width) for skip in (width, width, offsets)
        )
        self.coarse_flows = nn.ModuleList(_conv(width, 2) for _ in range(3))

        kernel, stride, self.grids = zip(*map(_subdivided, cells), strict=True)
        self.output = nn.ConvTranspose2d(width, 2, kernel, stride, bias=False)
        # Start near no motion, but not at zero, which would stop gradients to the layers below.
        self.output.weight.data.mul_(0.1)
        cell = torch.tensor([columns.stride, rows.stride]).view(2, 1, 1)
        self.register_buffer("cell", cell, persistent=False)
        # Where each number of each cell's patch lies in a flattened flow.
        down, across = (grid.size for grid in self.grids)
        places = torch.arange(2 * down * across).view(2, down, across)
        places = places.unfold(1, kernel[0], stride[0]).unfold(2, kernel[1], stride[1])
        self.register_buffer("places", places.movedim(0, 2).flatten(), persistent=False)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """Estimate c(a→b) from [N, d, h, w] latents. It is in pixels, in fp32, on `grids`."""
        with torch.autocast(a.device.type, enabled=False):
            features, skips = _VOLUME_GAIN * self.correlation(a.float(), b.float()), []
        for contract in self.contract:
            assert isinstance(contract, nn.Conv2d)
            skips.append(features)
            # On one cell the stride changes nothing, but oneDNN's bf16 gradient is then garbage.
            stride = 2 if max(features.shape[2:]) > 1 else 1
            features = F.conv2d(features, contract.weight, stride=stride, padding=1).relu()
        for refine, coarse_flow in zip(self.refine, self.coarse_flows, strict=True):
            skip = skips.pop()
            coarse = torch.cat([features, coarse_flow(features)], dim=1)
            unpooled = F.interpolate(coarse, skip.shape[2:], mode="nearest-exact")
            features = refine(torch.cat([unpooled, skip.to(unpooled.dtype)], dim=1)).relu()
        return self._spread(features) * self.cell

    def _spread(self, features: Tensor) -> Tensor:
        """Apply `output`. With only two channels, oneDNN is ten times slower than this sum."""
        if not features.is_cpu:
            return self.output(features).float().contiguous()
        patches = (features.permute(0, 2, 3, 1) @ self.output.weight.flatten(1)).flatten(1).float()
        shape = len(features), 2, *(grid.size for grid in self.grids)
        flows = patches.new_zeros(shape).flatten(1)
        return flows.scatter_add(1, self.places.expand_as(patches), patches).view(shape)


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)


def _subdivided(cells: Grid) -> tuple[int, int, Grid]:
    """Return the kernel and stride that upsample cells to flow vectors, and the vectors' grid."""
    step = max(round(cells.stride / _PIXELS_BETWEEN_VECTORS), 1)
    pitch = cells.stride / step
    span = max(round(cells.field / pitch), step)
    return span, step, Grid((cells.size - 1) * step + span, pitch, cells.field - (span - 1) * pitch)


def warp(source: Tensor, flow: Tensor) -> Tensor:
    """Sample source(p + flow(p)) bilinearly, repeating the border.

    Args:
        source: [N, channels, h, w].
        flow: [N, 2, h, w], in the source's cells.
    """
    height, width = source.shape[2:]
    flow = flow.nan_to_num()  # NaN would crash the sampling, before the run could report it
    x = flow[:, 0] + torch.arange(width, device=flow.device)
    y = flow[:, 1] + torch.arange(height, device=flow.device).unsqueeze(1)
    if source.is_cuda and torch.are_deterministic_algorithms_enabled():
        return _gathered(source, x, y)  # grid_sample's CUDA gradient is not deterministic.
    if mps.is_mps(source.device):
        return _gathered(source, x, y)  # Some torch versions lack that gradient on mps.
    grid = torch.stack([x * (2 / (width - 1)), y * (2 / (height - 1))], dim=-1) - 1
    return F.grid_sample(source, grid, padding_mode="border", align_corners=True)


def _gathered(source: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Interpolate [N, channels, h, w] `source` at [N, h, w] positions from four neighbours."""
    channels, height, width = source.shape[1:]
    x, y = x.clamp(0, width - 1).unsqueeze(1), y.clamp(0, height - 1).unsqueeze(1)
    left, top = x.detach().floor().clamp(max=width - 2), y.detach().floor().clamp(max=height - 2)
    corner = (top.long() * width + left.long()).flatten(2).expand(-1, channels, -1)
    upper_left, upper_right, lower_left, lower_right = (
        source.flatten(2).gather(2, corner + offset).view(source.shape)
        for offset in (0, 1, width, width + 1)
    )
    upper, lower = upper_left.lerp(upper_right, x - left), lower_left.lerp(lower_right, x - left)
    return upper.lerp(lower, y - top)
