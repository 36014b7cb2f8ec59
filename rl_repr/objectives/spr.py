"""Self-Predictive Representations (Schwarzer et al. 2021)."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from rl_repr.config import ObjectiveConfig
from rl_repr.networks.layers import min_max, xavier
from rl_repr.networks.linear import Linear
from rl_repr.networks.transition import Transition
from rl_repr.objectives.base import Objective, masked_mean, spread
from rl_repr.objectives.host import Context, Host, MovingAverage


class SPRConfig(ObjectiveConfig):
    weight: float = Field(5, ge=0, description="The objective's loss is multiplied by this.")
    steps: int = Field(5, ge=1, le=32, description="The number of future steps that SPR predicts.")
    form: Literal["spr", "bbf"] = Field(
        "spr",
        description="In BBF's form, the targets come from the agent's target network, the "
        "transition has no BatchNorm, and the weights start as Xavier's.",
    )
    target_rate: float | None = Field(
        None,
        gt=0,
        le=1,
        description="The update rate of the target encoder's moving average. With null, it is 1 "
        "if the run uses augmentation and 0.01 otherwise.",
    )

    @property
    def future_frames(self) -> int:
        return self.steps

    def unused(self) -> dict[str, str]:
        idle = {"target_rate": "objectives.spr.form is bbf"} if self.form == "bbf" else {}
        return super().unused() | idle


def prediction_errors(*, predicted: Tensor, target: Tensor) -> Tensor:
    """Return the [...] squared distances, 2 − 2·cos, between normalised [..., D] vectors."""
    return (F.normalize(predicted, dim=-1) - F.normalize(target, dim=-1)).square().sum(dim=-1)


class SPR(Objective):
    """Rolls a latent forward under the recorded actions, and compares each step's projection."""

    Config = SPRConfig
    splits_batches = True

    def __init__(self, config: SPRConfig, host: Host) -> None:
        super().__init__(config, host)
        bbf, depth = config.form == "bbf", host.encoder.latent_shape[0]
        self.transition = Transition(depth, host.spec.actions, batch_norm=not bbf)
        self.predictor = Linear(host.head.projection_size, host.head.projection_size)
        if bbf:
            xavier(self)
        rate = config.target_rate or (1 if host.augmentation.enabled else 0.01)
        self.average = MovingAverage(host, rate) if rate < 1 and not bbf else None

    def forward(self, context: Context) -> tuple[Tensor, dict[str, Tensor]]:
        latent, rollout = self._rescaled(context.query.latent), []
        for step in range(self.config.steps):
            with self.host.autocast():
                rollout.append(latent := self.transition(latent, context.actions[:, step]))
        # All the steps share one pass through the projection, whose weights are large.
        predicted = self.predictor(self.host.project(torch.cat(rollout)))
        target, valid = self._targets(context), context.valid[:, : self.config.steps]
        error = prediction_errors(predicted=predicted, target=target).view(-1, len(latent)).T
        logged = {"error": masked_mean(error, valid)}
        logged["projection_spread"] = spread(target[: len(latent)])
        return (error * valid).mean(dim=1), logged

    def after_update(self) -> None:
        if self.average is not None:
            self.average.update()

    @torch.no_grad()
    def _targets(self, context: Context) -> Tensor:
        """Return [K·B, projection] targets, step by step. Each stack is augmented separately."""
        slow = self.host.target if self.config.form == "bbf" else self.average and self.average.host
        views = (
            slow.view(context.stack(k), like=context.query) if slow else context.following(k)
            for k in range(1, self.config.steps + 1)
        )
        latents = torch.cat([view.latent for view in views])
        return (slow or self.host).project(self._rescaled(latents))

    def _rescaled(self, latent: Tensor) -> Tensor:
        return latent if self.host.encoder.rescales else min_max(latent)
