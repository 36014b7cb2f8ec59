"""How well a flow warps one frame onto another (PSRL, eq. 2), and its regulariser."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rl_repr.objectives.psrl.flow import Grid, warp

# Frames are compared at half size. The blur lets an edge pull on a flow from three pixels away.
_WINDOW, _STRIDE = 6, 2
LEAST_FRAME_SIZE = _WINDOW + _STRIDE
_LEAST_CHANGE = 1e-3  # of a window's mean, where white is 1


class Errors(NamedTuple):
    """[N] means over all of a halved frame, each counting only some of its pixels.

    Attributes:
        warped, unwarped: The absolute error with the flow and with none, on pixels that changed.
        still: The error with the flow, on those that did not.
        spill: The flow's |x| + |y| on those, in the halved frame's pixels.
    """

    warped: Tensor
    unwarped: Tensor
    still: Tensor
    spill: Tensor


def halved(frames: Tensor) -> Tensor:
    """[..., C, H, W] as the means of the windows of `halved_grids`."""
    return F.avg_pool2d(frames.flatten(0, -4), _WINDOW, _STRIDE).unflatten(0, frames.shape[:-3])


def halved_grids(height: int, width: int) -> tuple[Grid, Grid]:
    rows, columns = (Grid((n - _WINDOW) // _STRIDE + 1, _STRIDE, _WINDOW) for n in (height, width))
    return rows, columns


def photometric_errors(*, image: Tensor, source: Tensor, flow: Tensor) -> Errors:
    """Compare `image` with `source`, warped.

    Args:
        image, source: [N, C, h, w] halved frames.
        flow: [N, 2, h, w] from `image` into `source`.
    """
    # A mean over grey or RGB. Over many planes, one would dilute a sprite that lies in few.
    planes = min(image.shape[1], 3)
    unwarped = (image - source).abs().sum(dim=1) / planes
    warped = (image - warp(source, flow)).abs().sum(dim=1) / planes
    changed = unwarped > _LEAST_CHANGE
    still = ~changed
    parts = warped * changed, unwarped * changed, warped * still, flow.abs().sum(dim=1) * still
    return Errors(*(part.mean(dim=(1, 2)) for part in parts))


def roughness(flow: Tensor) -> Tensor:
    """The Charbonnier term of eq. 2: [N] mean of √(Δ² + 10⁻⁶) over neighbouring vectors."""
    differences = torch.cat([flow.diff(dim=axis).flatten(1) for axis in (2, 3)], dim=1)
    return (differences.square() + 1e-6).sqrt().mean(dim=1)
