"""The base class of auxiliary losses, and two helpers for their metrics."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.compute import shares
from rl_repr.config import ObjectiveConfig
from rl_repr.objectives.host import Context, Host


class Objective(nn.Module, ABC):
    """An auxiliary loss. Its parameters are trained with the encoder's.

    Attributes:
        Config: The class of its settings.
        trains_encoder: Unless this is False, a loss with no gradient to the encoder is refused.
        splits_batches: Several learners may each give it only their own rows, because it takes
            noise and batch statistics through `compute.shares`. Otherwise each gives it the whole
            batch. Subclasses do not inherit it.
    """

    Config: ClassVar[type[ObjectiveConfig]] = ObjectiveConfig
    trains_encoder: ClassVar[bool] = True
    splits_batches: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.splits_batches = vars(cls).get("splits_batches", False)

    def __init__(self, config: Any, host: Host) -> None:
        super().__init__()
        self.config = config
        self.host = host

    @abstractmethod
    def forward(self, context: Context) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the [B] loss per sample, which is zero where masked, and scalars to log."""

    def after_update(self) -> None:
        """Do any work that follows an update's optimiser steps, such as updating a target."""


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """Average `values` where `valid` is True, or return 0 if it never is. No gradient flows."""
    values, valid = shares.whole((values.detach(), valid))
    return (values * valid).sum() / valid.sum().clamp(min=1)


def spread(features: Tensor) -> Tensor:
    """Measure how much the directions of [B, ...] features differ, from 0 (collapsed) to 1."""
    directions = F.normalize(shares.whole(features.detach().flatten(1)), dim=1)
    return (directions - directions.mean(dim=0)).square().sum(dim=1).mean().sqrt()
