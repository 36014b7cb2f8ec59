"""An objective of one's own: tell which action led from one stack to the next."""

import torch
from pydantic import Field
from torch import Tensor, nn

from rl_repr.objectives import Context, Host, Objective, ObjectiveConfig, masked_mean


class InverseDynamics(Objective):
    """The encoder must keep whatever the agent can control (Pathak et al. 2017)."""

    class Config(ObjectiveConfig):
        hidden_size: int = Field(128, ge=1)

        @property
        def future_frames(self) -> int:
            return 1

    def __init__(self, config: Config, host: Host) -> None:
        super().__init__(config, host)
        self.layers = nn.Sequential(
            nn.Linear(2 * host.head.projection_size, config.hidden_size),
            nn.ReLU(),
            nn.Linear(config.hidden_size, host.spec.actions),
        )

    def forward(self, context: Context) -> tuple[Tensor, dict[str, Tensor]]:
        before = self.host.project(context.query.latent)  # [B, projection]
        after = self.host.project(context.following().latent)
        guess = self.layers(torch.cat([before, after], dim=1))  # [B, A]

        action, valid = context.actions[:, 0], context.valid[:, 0]
        if self.host.spec.continuous:
            errors = (guess - action).square().mean(dim=1)
        else:
            errors = nn.functional.cross_entropy(guess, action, reduction="none")
        return errors * valid, {"error": masked_mean(errors, valid)}
