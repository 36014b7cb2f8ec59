"""A user's objective that knows nothing of several learners."""

import torch
from torch import nn

from rl_repr.objectives import Objective


class Decorrelation(Objective):
    """It has batch statistics, noise of its own, and a view that the agent has not made."""

    def __init__(self, config, host):
        super().__init__(config, host)
        self.norm = nn.BatchNorm1d(host.head.projection_size)

    def forward(self, context):
        features = self.norm(self.host.project(context.query.latent))
        other = self.host.project(self.host.view(context.stack(), like=context.query).latent)
        noisy = features + torch.randn_like(features)
        return (noisy @ (other - other.mean(dim=0)).T).square().mean(dim=1).log1p(), {}
