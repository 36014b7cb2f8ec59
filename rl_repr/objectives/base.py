"""The seam between an agent and its auxiliary losses."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.experience import Clips
from rl_repr.networks.encoders import Encoder
from rl_repr.settings import Settings


@dataclass(frozen=True)
class Shapes:
    """What an objective sizes its layers by.

    Attributes:
        latent: (d, h, w) of the encoder's output.
        projection: The width of the RL head's projection.
        action: The width of an action vector.
    """

    latent: tuple[int, int, int]
    projection: int
    action: int


class View(NamedTuple):
    """A stack under one draw of the augmentation, encoded.

    Attributes:
        pixels: [B, F, C, H, W] in [0, 1], after the shift and before the intensity change.
        latent: [B, d, h, w].
        frame_latents: [B, F, d, h, w] from a per-frame encoder, else None.
    """

    pixels: Tensor
    latent: Tensor
    frame_latents: Tensor | None


@dataclass(frozen=True)
class Context:
    """What an agent lends its objectives for one update.

    Attributes:
        clips: The batch, with frames as bytes.
        actions: [B, K, A] the clips' actions as vectors; one-hot if they are discrete.
        query: The view that the RL loss used, with its gradient.
        view: Augments and encodes other [B, F, C, H, W] byte stacks.
        encoder: The online encoder.
        project: The RL head's first layer, from [B, d, h, w] to [B, projection].
        autocast: Wraps convolutions, so that they run in bf16 where the learner uses it.
    """

    clips: Clips[Tensor]
    actions: Tensor
    query: View
    view: Callable[[Tensor], View]
    encoder: Encoder
    project: Callable[[Tensor], Tensor]
    autocast: Callable[[], torch.autocast]


class Objective(nn.Module, ABC):
    """An auxiliary loss. The agent's optimiser trains its parameters."""

    @abstractmethod
    def forward(self, context: Context) -> tuple[Tensor, dict[str, Tensor]]:
        """The [B] loss per sample, already weighted and masked, and scalars to log."""


class ObjectiveConfig(Settings, ABC):
    """An objective's settings, and what it needs."""

    @property
    def enabled(self) -> bool:
        """False if these settings leave nothing to train."""
        return True

    @property
    def future_frames(self) -> int:
        """Frames needed after the sampled stack."""
        return 0

    @abstractmethod
    def build(self, shapes: Shapes) -> Objective: ...


def spread(features: Tensor) -> Tensor:
    """How far [B, ...] samples point apart: 0 when they have collapsed, at most 1."""
    directions = F.normalize(features.detach().flatten(1), dim=1)
    return (directions - directions.mean(dim=0)).square().sum(dim=1).mean().sqrt()
