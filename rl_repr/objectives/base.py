"""What an auxiliary loss is. docs/extending.md walks through one."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.config import ObjectiveConfig
from rl_repr.objectives.host import Context, Host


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
