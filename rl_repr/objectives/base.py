"""What an auxiliary loss is. docs/extending.md walks through one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from rl_repr.objectives.host import Context, Host
from rl_repr.settings import Settings

if TYPE_CHECKING:
    from rl_repr.config import Config


class ObjectiveConfig(Settings):
    """An objective's settings, and what it needs."""

    type: str | None = Field(None, description="module:Class of a user's objective")
    weight: float = Field(1, ge=0, description="multiplies the objective's loss")
    learning_rate: float | None = Field(
        None, gt=0, description="of an Adam step of its own; null adds the loss to the agent's"
    )

    @property
    def enabled(self) -> bool:
        """False if these settings leave nothing to train."""
        return True

    @property
    def future_frames(self) -> int:
        """Frames needed after the sampled stack."""
        return 0

    def unused(self) -> dict[str, str]:
        reason = "it takes an Adam step of its own, which would cancel a weight"
        return {} if self.learning_rate is None else {"weight": reason}

    def refusal(self, run: Config) -> str | None:
        """Why this objective cannot work in that run, and the fix; None if it can."""
        return None


class Objective(nn.Module, ABC):
    """An auxiliary loss. Its parameters are trained with the encoder's.

    Attributes:
        Config: The class of its settings.
    """

    Config: ClassVar[type[ObjectiveConfig]] = ObjectiveConfig

    def __init__(self, config: Any, host: Host) -> None:
        super().__init__()
        self.config = config
        self.host = host

    @abstractmethod
    def forward(self, context: Context) -> tuple[Tensor, dict[str, Tensor]]:
        """The [B] loss per sample, zero where it is masked, and scalars to log."""

    def after_update(self) -> None:
        """Called once an update's steps are taken; for moving averages."""


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """The mean of `values` where `valid` is True, or 0 if it never is; for logging."""
    return (values.detach() * valid).sum() / valid.sum().clamp(min=1)


def spread(features: Tensor) -> Tensor:
    """How far [B, ...] samples point apart: 0 when they have collapsed, at most 1."""
    directions = F.normalize(features.detach().flatten(1), dim=1)
    return (directions - directions.mean(dim=0)).square().sum(dim=1).mean().sqrt()
