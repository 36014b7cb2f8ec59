"""Measures whether a flow follows real motion, by photometric error and by block matching."""

from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rl_repr.objectives.psrl.flow import Grid, Resample
from rl_repr.objectives.psrl.photometric import halved, halved_grids, photometric_errors

_BLOCK, _REACH = 12, 6  # pixels
_LEAST_CHANGE = 2e-3  # in a block's mean absolute difference, where white is 1
_PAIRS_AT_ONCE = 32


class Pairs(NamedTuple):
    """[N, C, H, W] frames in [0, 1], and the flow from `later` into `earlier`, in pixels."""

    earlier: Tensor
    later: Tensor
    flow: Tensor
    grids: tuple[Grid, Grid]

    def part(self, chosen: slice) -> "Pairs":
        return Pairs(self.earlier[chosen], self.later[chosen], self.flow[chosen], self.grids)

    def pieces(self) -> list["Pairs"]:
        starts = range(0, len(self.flow), _PAIRS_AT_ONCE)
        return [self.part(slice(start, start + _PAIRS_AT_ONCE)) for start in starts]

    def pixel_flow(self) -> Tensor:
        """Return the flow at every pixel, as [N, 2, H, W]."""
        rows, columns = (Grid(size, 1, 1) for size in self.later.shape[2:])
        return Resample(self.grids, (rows, columns))(self.flow)


def photometric_ratio(pairs: Pairs) -> float | None:
    """Divide the warped by the unwarped error on changed pixels. Return None if none changed."""
    flow = Resample(pairs.grids, halved_grids(*pairs.later.shape[2:]))(pairs.flow)
    errors = photometric_errors(image=halved(pairs.later), source=halved(pairs.earlier), flow=flow)
    return float(errors.warped.sum() / errors.unwarped.sum()) if errors.unwarped.any() else None


def direction_cosine(pairs: Pairs) -> float | None:
    """Average the cosine between each block's flow and its match. Return None without matches."""
    if min(pairs.later.shape[2:]) < _BLOCK:
        return None
    cosines = []
    for piece in pairs.pieces():
        offsets, found = match_blocks(piece.later, piece.earlier)
        flow = F.avg_pool2d(piece.pixel_flow(), _BLOCK).permute(0, 2, 3, 1)
        cosines.append(F.cosine_similarity(flow[found], offsets[found]))
    return float(torch.cat(cosines).mean()) if any(map(len, cosines)) else None


def match_blocks(image: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Find each block of `image` in `source`, to a whole pixel. Both are [N, C, H, W].

    Returns:
        [N, rows, columns, 2] offsets as (x, y), and [N, rows, columns] bool: True where the block
        changed and its offset explains half of that.
    """
    height, width = image.shape[2:]
    padded = F.pad(source, (_REACH,) * 4, mode="replicate")
    # Nearest first, so that a tie goes to the least motion.
    offsets = sorted(product(range(-_REACH, _REACH + 1), repeat=2), key=lambda o: abs(complex(*o)))
    moved = (padded.narrow(2, _REACH + y, height).narrow(3, _REACH + x, width) for x, y in offsets)
    errors = torch.stack([F.avg_pool2d((image - one).abs().mean(dim=1), _BLOCK) for one in moved])
    least, best = errors.min(dim=0)
    found = (errors[0] > _LEAST_CHANGE) & (least < errors[0] / 2)
    return torch.tensor(offsets, dtype=torch.float32)[best], found
