"""Self-Predictive Representations (Schwarzer et al. 2021)."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from rl_repr.config import ObjectiveConfig
from rl_repr.networks.layers import min_max
from rl_repr.networks.transition import Transition
from rl_repr.objectives.base import Objective, masked_mean, spread
from rl_repr.objectives.host import Context, Host, MovingAverage


class SPRConfig(ObjectiveConfig):
    weight: float = Field(5, ge=0, description="The objective's loss is multiplied by this.")
    steps: int = Field(5, ge=1, le=32, description="The number of future steps that SPR predicts.")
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


def prediction_errors(*, predicted: Tensor, target: Tensor) -> Tensor:
    """Return the [...] squared distances, 2 − 2·cos, between normalised [..., D] vectors."""
    return (F.normalize(predicted, dim=-1) - F.normalize(target, dim=-1)).square().sum(dim=-1)


class SPR(Objective):
    """Rolls a latent forward under the recorded actions, and compares each step's projection."""

    Config = SPRConfig

    def __init__(self, config: SPRConfig, host: Host) -> None:
        super().__init__(config, host)
        self.transition = Transition(host.encoder.latent_shape[0], host.spec.actions)
        self.predictor = nn.Linear(host.head.projection_size, host.head.projection_size)
        rate = config.target_rate or (1 if host.augmentation.enabled else 0.01)
        self.average = MovingAverage(host, rate) if rate < 1 else None

    def forward(self, context: Context) -> tuple[Tensor, dict[str, Tensor]]:
        latent, errors = min_max(context.query.latent), []
        for step in range(self.config.steps):
            with self.host.autocast():
                latent = self.transition(latent, context.actions[:, step])
            predicted = self.predictor(self.host.project(latent))
            target = self._target(context, step + 1)
            errors.append(prediction_errors(predicted=predicted, target=target))
            if step == 0:
                target_spread = spread(target)
        error, valid = torch.stack(errors, dim=1), context.valid[:, : self.config.steps]
        logged = {"error": masked_mean(error, valid), "projection_spread": target_spread}
        return (error * valid).mean(dim=1), logged

    def after_update(self) -> None:
        if self.average is not None:
            self.average.update()

    @torch.no_grad()
    def _target(self, context: Context, steps: int) -> Tensor:
        """Return the [B, projection] target for a later stack, which is augmented separately."""
        if self.average is None:
            return self.host.project(min_max(context.following(steps).latent))
        slow = self.average.host
        return slow.project(min_max(slow.view(context.stack(steps), like=context.query).latent))
