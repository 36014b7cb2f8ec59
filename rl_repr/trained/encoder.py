"""A trained encoder by itself: observations in, features out."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rl_repr.envs.group import push, restart
from rl_repr.errors import BadData
from rl_repr.experience import split_frames
from rl_repr.trained.saved_run import SavedRun

_STACKS_AT_ONCE = 64


def load_encoder(
    directory: str | Path, *, branch: str | None = None, env: Callable[..., Any] | None = None
) -> "TrainedEncoder":
    """The encoder in a run's newest checkpoint: frozen, in evaluation mode, on the CPU.

    Args:
        branch: `history` is TempAl's encoder of one frame, and the default where there is one.
            `instant` is the encoder of the frame stack.
        env: The function or class that the run was given as its environment, if it was given one.
    """
    return TrainedEncoder(SavedRun(directory, {"env.function": env}), branch)


class TrainedEncoder(nn.Module):
    """Scales and centres its input as the policy does.

    Attributes:
        stack_shape: (F, C, H, W) of one input. F is 1 for an encoder of single frames.
        latent_shape: (d, h, w) or (D,), which its features are the flattening of.
    """

    def __init__(self, run: SavedRun, branch: str | None = None) -> None:
        super().__init__()
        config, self.branch = run.config, run.branch_name(branch)
        self.network, frames, self.latent_shape, self._features = run.policy.branches()[self.branch]
        self._to_frame, self._config = run.env.to_frame, config
        self.stack_shape = (frames, *run.env.spec.frame_shape)
        self.eval()

    def forward(self, stacks: Tensor) -> Tensor:
        """[B, *stack_shape] bytes, oldest frame first, to [B, D] features."""
        if stacks.dtype != torch.uint8 or stacks.shape[1:] != self.stack_shape:
            raise BadData(
                f"The encoder takes uint8 of shape (B, {', '.join(map(str, self.stack_shape))}), "
                f"not {stacks.dtype} of shape {tuple(stacks.shape)}. For observations, use encode."
            )
        return self._features(stacks)

    def preprocess(self, observation: Any) -> np.ndarray:
        """An observation as [C, H, W] bytes. A vector that comes with the image is left out."""
        return split_frames(self._to_frame(observation))[0]

    def encode(self, observations: Iterable[Any]) -> np.ndarray:
        """[T, D] features of one episode's T observations, each stacked with those before it."""
        stack, stacks = np.zeros(self.stack_shape, np.uint8), list[np.ndarray]()
        for frame in map(self.preprocess, observations):
            if stacks:
                push(stack, frame)
            else:
                restart(stack, frame, self._config.env)
            stacks.append(stack.copy())
        return self.encode_stacks(np.array(stacks, np.uint8).reshape(-1, *self.stack_shape))

    @torch.no_grad()
    def encode_stacks(self, stacks: np.ndarray) -> np.ndarray:
        """`forward` for an array of any length, a batch at a time."""
        device = next(self.parameters()).device
        batches = torch.from_numpy(stacks).split(_STACKS_AT_ONCE)
        return torch.cat([self(batch.to(device)).cpu() for batch in batches]).numpy()
