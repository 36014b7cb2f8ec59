"""Encoding while acting, without encoding a frame again as it moves through the stack."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rl_repr.networks.augment import AugmentationConfig, centre
from rl_repr.networks.encoders import Encoder, FrameEncoder
from rl_repr.networks.layers import to_unit_range


class FrameCache:
    """Keeps the encodings of one group's frames for as long as the weights stand.

    Args:
        encode: Maps [N, C, H, W] frames in [0, 1] to [N, ...].
    """

    _black: Tensor | None = None

    def __init__(self, encode: Callable[[Tensor], Tensor]) -> None:
        self._encode = encode
        self._version: int | None = None
        self._stacks = np.empty(0)
        self._codes = torch.empty(0)

    def encode(self, stacks: np.ndarray, version: int | None) -> Tensor:
        """[N, F, C, H, W] bytes to [N, F, ...], under weights of the given version.

        Weights without a version, such as the learner's own, can change unseen between calls, so
        nothing is kept for them.
        """
        if version is None or version != self._version or stacks.shape != self._stacks.shape:
            self._black = None
            self._codes = self._encode_frames(np.concatenate(stacks)).unflatten(0, stacks.shape[:2])
        else:
            stale = np.zeros(stacks.shape[:2], bool)
            # Comparing pixels catches resets and skipped steps alike, at a small cost.
            stale[(stacks[:, :-1] != self._stacks[:, 1:]).any(axis=(1, 2, 3, 4))] = True
            stale[:, -1] = True
            self._codes = self._codes.roll(-1, dims=1)
            self._codes[torch.from_numpy(stale)] = self._encode_frames(stacks[stale])
        self._version, self._stacks = version, stacks.copy()
        return self._codes

    def _encode_frames(self, frames: np.ndarray) -> Tensor:
        """[N, C, H, W] to [N, ...]. The black frames that pad a stack share one encoding."""
        pixels, lit = torch.from_numpy(frames), torch.from_numpy(frames.any(axis=(1, 2, 3)))
        if lit.all():
            return self._encode(to_unit_range(pixels))
        if self._black is None:
            self._black = self._encode(torch.zeros(1, *frames.shape[1:]))
        codes = self._black.repeat_interleave(len(frames), dim=0)
        codes[lit] = self._encode(to_unit_range(pixels[lit]))
        return codes


class LatentCache:
    """An encoder at play in one group. Only late fusion has anything to keep."""

    def __init__(self, encoder: Encoder, augmentation: AugmentationConfig) -> None:
        self._encoder = encoder
        self._augmentation = augmentation
        if isinstance(encoder, FrameEncoder):
            self._frames = FrameCache(encoder.convolve)

    def encode(self, stacks: np.ndarray, version: int | None) -> Tensor:
        """[N, F, C, H, W] bytes to [N, d, h, w]."""
        seen = centre(torch.from_numpy(stacks), self._augmentation)
        if isinstance(self._encoder, FrameEncoder):
            return self._encoder.fuse(self._frames.encode(seen.numpy(), version))
        return self._encoder(to_unit_range(seen)).latent
