"""Small pieces that several networks share."""

from torch import Tensor


def to_unit_range(frames: Tensor) -> Tensor:
    """Bytes to floats in [0, 1]."""
    return frames.float().div_(255)


def min_max(latent: Tensor) -> Tensor:
    """Scale each sample of [B, d, h, w] to [0, 1], in fp32."""
    latent = latent.float()
    low = latent.amin(dim=(1, 2, 3), keepdim=True)
    high = latent.amax(dim=(1, 2, 3), keepdim=True)
    return (latent - low) / (high - low + 1e-5)


def flatten(latent: Tensor) -> Tensor:
    """[B, d, h, w] to [B, h·w·d]: the order in which channels-last memory already lies."""
    return latent.permute(0, 2, 3, 1).flatten(1)
