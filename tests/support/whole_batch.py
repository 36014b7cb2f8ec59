"""A user's objective and encoder, which know nothing of several learners."""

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


class Centring(nn.Module):
    """An encoder with noise, and with a running mean that is no BatchNorm's."""

    def __init__(self, config, channels):
        super().__init__()
        self.convolution = nn.Conv2d(channels, 4, 6, stride=6)
        self.register_buffer("mean", torch.zeros(4, 1, 1))

    def forward(self, images):
        features = self.convolution(images)
        if self.training and torch.is_grad_enabled():
            self.mean.lerp_(features.detach().mean(dim=(0, 2, 3))[:, None, None], 0.1)
            features = features + 0.1 * torch.randn_like(features)
        return (features - self.mean).relu()
