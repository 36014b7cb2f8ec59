"""A policy's state that keeps each frame's encoding while the frame moves through a stack."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rl_repr.networks.layers import to_unit_range


def shift_in(recent: Tensor, newest: Tensor, padding: Tensor, first: Tensor) -> Tensor:
    """Append [N, ...] `newest` to [N, L, ...] `recent`. Where [N] `first`, padding precedes it."""
    begins = first.view(-1, *[1] * (recent.ndim - 1))
    return torch.cat([torch.where(begins, padding[:, None], recent[:, 1:]), newest[:, None]], dim=1)


class FrameCache(NamedTuple):
    """Encodes only the newest frame of each stack, for as long as the weights stay the same.

    Attributes:
        name: The encodings' key in the state.
        encode: Maps [N, C, H, W] frames in [0, 1] to [N, ...].
        repeat_first: An episode's first frame pads its stacks, in place of black frames.
    """

    name: str
    encode: Callable[[Tensor], Tensor]
    repeat_first: bool

    def update(
        self, stacks: Tensor, state: dict[str, Tensor], first: Tensor, version: int | None
    ) -> dict[str, Tensor]:
        """The next state, with [N, L, ...] encodings of [N, L, C, H, W] bytes.

        Args:
            version: That of the weights. None keeps nothing, for weights that may change unseen.
        """
        seen, made_by = f"{self.name}_of", f"{self.name}_version"
        if (
            version is not None
            and seen in state
            and state[seen].shape == stacks.shape
            and (state[made_by] == version).all()
            # A policy may skip its network for a step, and the encodings are then out of date.
            and stacks[~first, :-1].equal(state[seen][~first, 1:])
        ):
            codes = self.advance(state[self.name], stacks[:, -1], first)
        else:
            codes = self._encode_all(stacks.flatten(0, 1)).unflatten(0, stacks.shape[:2])
        versions = torch.full(first.shape, -1 if version is None else version)
        return {self.name: codes, seen: stacks, made_by: versions}

    def advance(self, codes: Tensor, frame: Tensor, first: Tensor) -> Tensor:
        """[N, L, ...] encodings, one [N, C, H, W] frame later."""
        padding = newest = self.encode(to_unit_range(frame))
        if not self.repeat_first and (torch.compiler.is_exporting() or first.any()):
            padding = self.encode(torch.zeros(1, *frame.shape[1:]))
        return shift_in(codes, newest, padding, first)

    def _encode_all(self, frames: Tensor) -> Tensor:
        """[N, C, H, W] to [N, ...]. The black frames that pad a stack share one encoding."""
        lit = frames.flatten(1).abs().amax(dim=1) > 0
        if lit.all():
            return self.encode(to_unit_range(frames))
        codes = self.encode(torch.zeros(1, *frames.shape[1:])).repeat_interleave(len(frames), dim=0)
        codes[lit] = self.encode(to_unit_range(frames[lit]))
        return codes
