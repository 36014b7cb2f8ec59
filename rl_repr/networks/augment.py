"""Image augmentation. One draw serves a whole stack, and runs on the stack's device."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from rl_repr.settings import Settings


class AugmentationConfig(Settings):
    """Applied to training batches, never when acting. Zero switches a part off."""

    shift: int = Field(0, ge=0, le=32, description="largest shift, in pixels")
    intensity: float = Field(0, ge=0, lt=0.5, description="standard deviation of the gain")

    @property
    def enabled(self) -> bool:
        return bool(self.shift or self.intensity)


def random_shift(
    stacks: Tensor, pad: int, border: Literal["replicate", "circular"] = "replicate"
) -> Tensor:
    """Extend the border by `pad` pixels and crop back at random (DrQ, Kostrikov et al. 2021).

    Args:
        stacks: [B, F, C, H, W] of any dtype.
        border: Repeat the edge, or wrap around.

    Returns:
        [B, F, C, H, W].
    """
    if pad == 0:
        return stacks
    batch, _, _, height, width = stacks.shape
    padded = F.pad(stacks.flatten(1, 2), (pad,) * 4, mode=border)
    crops = padded.unfold(2, height, 1).unfold(3, width, 1)  # a view: [B, FC, top, left, H, W]
    top, left = torch.randint(2 * pad + 1, (2, batch), device=stacks.device)
    return crops[torch.arange(batch, device=stacks.device), :, top, left].reshape(stacks.shape)


def random_intensity(stacks: Tensor, scale: float) -> Tensor:
    """Multiply each stack by 1 + scale·clip(N(0, 1), ±2).

    Args:
        stacks: [B, F, C, H, W] float.
    """
    if scale == 0:
        return stacks
    noise = torch.randn(len(stacks), 1, 1, 1, 1, device=stacks.device)
    return stacks * (1 + scale * noise.clamp(-2, 2))
