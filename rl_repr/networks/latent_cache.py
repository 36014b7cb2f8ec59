"""Encoding while acting, without encoding a frame again as it moves through the stack."""

import numpy as np
import torch
from torch import Tensor

from rl_repr.networks.encoders import Encoder, FrameEncoder
from rl_repr.networks.layers import to_unit_range


class LatentCache:
    """Keeps one group's frame latents for as long as the weights stand."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._version: int | None = None
        self._stacks = np.empty(0)
        self._latents = torch.empty(0)

    def encode(self, stacks: np.ndarray, version: int | None) -> Tensor:
        """[N, F, C, H, W] bytes to [N, d, h, w], under weights of the given version.

        Weights without a version, such as the learner's own, can change unseen between calls, so
        nothing is kept for them.
        """
        encoder, frames = self._encoder, torch.from_numpy(stacks)
        if version is None or not isinstance(encoder, FrameEncoder):
            return encoder(to_unit_range(frames)).latent

        if version != self._version or stacks.shape != self._stacks.shape:
            self._latents = encoder.encode_frames(to_unit_range(frames))
        else:
            newest = encoder.encode_frames(to_unit_range(frames[:, -1:]))
            self._latents = torch.cat([self._latents[:, 1:], newest], dim=1)
            # Comparing pixels catches resets and skipped steps alike, at a tiny cost.
            broken = (stacks[:, :-1] != self._stacks[:, 1:]).any(axis=(1, 2, 3, 4))
            if broken.any():
                self._latents[broken] = encoder.encode_frames(to_unit_range(frames[broken]))
        self._version, self._stacks = version, stacks.copy()
        return encoder.fuse(self._latents)
