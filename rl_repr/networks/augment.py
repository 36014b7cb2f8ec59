"""Image augmentation, on the batch's device. All frames of a stack are augmented alike."""

from functools import partial
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from rl_repr.compute import shares
from rl_repr.networks.layers import to_unit_range
from rl_repr.settings import Settings

# These are the amounts that a shorthand such as `augmentation=shift+intensity` sets.
USUAL_AMOUNTS = {"crop": 16, "translate": 4, "shift": 4, "intensity": 0.05}


class AugmentationConfig(Settings):
    """Augmentations apply to training batches in this order. A value of 0 turns one off."""

    crop: int = Field(
        0,
        ge=0,
        le=64,
        description="Frames are stored this many pixels larger, then cropped back at random.",
    )
    translate: int = Field(
        0,
        ge=0,
        le=32,
        description="Frames are moved over a black background by up to this many pixels.",
    )
    canvas: bool = Field(
        False, description="Frames get a black border, so that translating them cuts nothing off."
    )
    shift: int = Field(
        0,
        ge=0,
        le=32,
        description="Frames are moved by up to this many pixels, and their edge is repeated.",
    )
    intensity: float = Field(
        0,
        ge=0,
        lt=0.5,
        description="Brightness is multiplied by a random gain with this standard deviation.",
    )

    @property
    def enabled(self) -> bool:
        return bool(self.crop or self.translate or self.shift or self.intensity)

    @property
    def border(self) -> int:
        """The width of the black border that `canvas` adds on each side of a frame."""
        return self.translate * self.canvas

    def unused(self) -> dict[str, str]:
        return {} if self.translate else {"canvas": "augmentation.translate is 0"}

    def seen_shape(self, stored: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape that a network sees, given the (..., H, W) shape of stored frames."""
        growth = 2 * self.border - self.crop
        return (*stored[:-2], *(side + growth for side in stored[-2:]))


class Draw(NamedTuple):
    """The random numbers behind B augmented stacks: [2, B] corners, and [B, 1, 1, 1, 1] gains."""

    crop: Tensor | None = None
    translation: Tensor | None = None
    shift: Tensor | None = None
    gain: Tensor | None = None


class Augmented(NamedTuple):
    """Augmented stacks as [B, F, C, H, W] floats, with the random numbers that made them.

    Attributes:
        pixels: The stacks in [0, 1], after cropping and moving but before the intensity change.
        inputs: The stacks after the intensity change too, which the encoder sees.
    """

    pixels: Tensor
    inputs: Tensor
    draw: Draw


def augment(stacks: Tensor, config: AugmentationConfig, given: Draw | None = None) -> Augmented:
    """Augment [B, F, C, H, W] bytes, drawing whatever is not `given`."""
    crop, translation, shift, gain = given or Draw()
    if config.crop:
        crop = _corners(stacks, config.crop) if crop is None else crop
        stacks = _cut(stacks, config.crop, crop)
    if span := 2 * config.translate:
        translation = _corners(stacks, span) if translation is None else translation
        stacks = _cut(_pad(stacks, config.translate + config.border), span, translation)
    if span := 2 * config.shift:
        shift = _corners(stacks, span) if shift is None else shift
        stacks = _cut(_pad(stacks, config.shift, "replicate"), span, shift)
    pixels = inputs = to_unit_range(stacks)
    if config.intensity:
        gain = _gains(stacks, config.intensity) if gain is None else gain
        inputs = pixels * gain
    return Augmented(pixels, inputs, Draw(crop, translation, shift, gain))


def centre(stacks: Tensor, config: AugmentationConfig) -> Tensor:
    """Crop or pad [B, F, C, H, W] to the size that `augment` gives, centred. Acting uses this."""
    if config.crop:
        kept = slice(config.crop // 2, config.crop // 2 - config.crop)
        stacks = stacks[..., kept, kept]
    return _pad(stacks, config.border)


def random_crop(stacks: Tensor, margin: int) -> Tensor:
    """Crop [B, F, C, H, W] at random to H − margin by W − margin (RAD, Laskin et al. 2020)."""
    return _cut(stacks, margin, _corners(stacks, margin)) if margin else stacks


def random_shift(
    stacks: Tensor, pad: int, border: Literal["replicate", "circular"] = "replicate"
) -> Tensor:
    """Extend the border by `pad` pixels and crop back at random (DrQ, Kostrikov et al. 2021).

    Args:
        stacks: [B, F, C, H, W] of any dtype.
        border: Repeat the edge, or wrap around.
    """
    return random_crop(_pad(stacks, pad, border), 2 * pad)


def random_recrop(stacks: Tensor, margin: int) -> Tensor:
    """Crop by `margin`, repeat the edge by as much, and crop to the first size (CURL on Atari)."""
    return random_crop(_pad(random_crop(stacks, margin), margin, "replicate"), margin)


def _gains(stacks: Tensor, scale: float) -> Tensor:
    """Draw the gain 1 + scale·clip(N(0, 1), ±2) for each stack."""
    normal = shares.drawn(torch.randn, len(stacks), 1, 1, 1, 1, device=stacks.device)
    return 1 + scale * normal.clamp(-2, 2)


def _pad(stacks: Tensor, width: int, mode: str = "constant") -> Tensor:
    if width == 0:
        return stacks
    return F.pad(stacks.flatten(1, 2), (width,) * 4, mode=mode).unflatten(1, stacks.shape[1:3])


def _corners(stacks: Tensor, margin: int) -> Tensor:
    return shares.drawn(
        partial(torch.randint, margin + 1), 2, len(stacks), dim=1, device=stacks.device
    )


def _cut(stacks: Tensor, margin: int, corners: Tensor) -> Tensor:
    """Cut out windows that are `margin` smaller than the frames, at [2, B] tops and lefts."""
    height, width = (side - margin for side in stacks.shape[3:])
    rows = torch.arange(stacks.shape[:4].numel(), device=stacks.device).view(stacks.shape[:4])
    tops, lefts = corners.view(2, -1, 1, 1, 1)
    starts = (rows[..., :height] + tops) * stacks.shape[4] + lefts
    # Copying whole rows is several times faster than indexing each pixel.
    kept = stacks.flatten().unfold(0, width, 1).index_select(0, starts.flatten())
    return kept.view(*starts.shape, width)
