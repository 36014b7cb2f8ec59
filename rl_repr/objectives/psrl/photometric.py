"""How well a flow warps one frame onto another (PSRL, eq. 2), and its regulariser."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rl_repr.objectives.psrl.flow import Grid, warp

# Frames are blurred and compared at half size, so an edge guides flows up to three pixels away.
_WINDOW, _STRIDE = 6, 2
LEAST_FRAME_SIZE = _WINDOW + _STRIDE
_LEAST_CHANGE = 1e-3  # in a window's mean, where white is 1


class Errors(NamedTuple):
    """Each error is an [N] mean over a half-size frame, in which only some pixels count.

    Attributes:
        warped, unwarped: The absolute error with the flow and with none, on pixels that changed.
        still: The error with the flow, on pixels that did not change.
        spill: The flow's |x| + |y| on those unchanged pixels, measured at half size.
    """

    warped: Tensor
    unwarped: Tensor
    still: Tensor
    spill: Tensor


def halved(frames: Tensor) -> Tensor:
    """Blur and halve [..., C, H, W] frames, by averaging over the windows of `halved_grids`."""
    if not frames.is_cpu:  # TF32 would blur the least changes
        pooled = F.avg_pool2d(frames.flatten(0, -4), _WINDOW, _STRIDE)
        return pooled.unflatten(0, frames.shape[:-3])
    # Two matrix products are several times faster than pooling.
    down, across = (_window_means(size, frames.device) for size in frames.shape[-2:])
    return down @ (frames @ across.T)


def _window_means(size: int, device: torch.device) -> Tensor:
    """Return the [windows, size] matrix that averages each window along one axis."""
    starts = torch.arange(0, size - _WINDOW + 1, _STRIDE, device=device)
    offsets = torch.arange(size, device=device) - starts[:, None]
    return ((offsets >= 0) & (offsets < _WINDOW)) / _WINDOW


def halved_grids(height: int, width: int) -> tuple[Grid, Grid]:
    rows, columns = (Grid((n - _WINDOW) // _STRIDE + 1, _STRIDE, _WINDOW) for n in (height, width))
    return rows, columns


def photometric_errors(*, image: Tensor, source: Tensor, flow: Tensor) -> Errors:
    """Compare `image` with `source` warped by `flow`.

    Args:
        image, source: [N, C, h, w] halved frames.
        flow: [N, 2, h, w] from `image` into `source`.
    """
    # Average over at most three channels. Dividing by more would hide a sprite that is in few.
    planes = min(image.shape[1], 3)
    unwarped = (image - source).abs().sum(dim=1) / planes
    warped = (image - warp(source, flow)).abs().sum(dim=1) / planes
    changed = unwarped > _LEAST_CHANGE
    still = ~changed
    parts = warped * changed, unwarped * changed, warped * still, flow.abs().sum(dim=1) * still
    return Errors(*(part.mean(dim=(1, 2)) for part in parts))


def roughness(flow: Tensor) -> Tensor:
    """Return eq. 2's Charbonnier term: the [N] mean of √(Δ² + 10⁻⁶) over neighbouring vectors."""
    differences = torch.cat([flow.diff(dim=axis).flatten(1) for axis in (2, 3)], dim=1)
    return (differences.square() + 1e-6).sqrt().mean(dim=1)
