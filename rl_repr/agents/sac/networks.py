"""SAC's actor and critic. They share an encoder, and each projects its latent for itself."""

import math

import torch
from torch import Tensor, nn

from rl_repr.agents.sac.config import SACConfig, TwinCriticConfig
from rl_repr.networks.distributions import SquashedGaussian
from rl_repr.networks.encoders import Encoder, StateEncoder
from rl_repr.networks.heads import Head
from rl_repr.networks.layers import flatten, orthogonal
from rl_repr.networks.linear import Linear


class ProjectingHead(Head):
    """Its projection is a linear layer and a LayerNorm. States need none."""

    def __init__(self, config: TwinCriticConfig, encoder: Encoder) -> None:
        super().__init__()
        self.projection_size = inputs = math.prod(encoder.latent_shape)
        self.projection = nn.Sequential()
        if not isinstance(encoder, StateEncoder):
            self.projection_size = config.feature_size
            self.projection.append(orthogonal(Linear(inputs, config.feature_size), 1))
            self.projection.append(nn.LayerNorm(config.feature_size))
            self.projection.append(nn.Tanh() if config.feature_tanh else nn.Identity())

    def project(self, latent: Tensor) -> Tensor:
        return self.projection(flatten(latent))

    def inputs(self, latent: Tensor, *others: Tensor | None) -> Tensor:
        """The projection, followed by those of the [B, n] `others` that there are."""
        present = [other for other in others if other is not None]
        return torch.cat([self.project(latent), *present], dim=1)


class Actor(ProjectingHead):
    """The policy's network after the encoder."""

    def __init__(self, config: SACConfig, encoder: Encoder, actions: int, vector: int = 0) -> None:
        super().__init__(config, encoder)
        self.config = config
        self.layers = perceptron(self.projection_size + vector, config.hidden_size, 2 * actions)

    def forward(self, latent: Tensor, vector: Tensor | None = None) -> SquashedGaussian:
        """[B, d, h, w] and any [B, n] vector to a distribution of [B, A] actions."""
        mean, unbounded = self.layers(self.inputs(latent, vector)).chunk(2, dim=1)
        low, high = self.config.log_std_min, self.config.log_std_max
        return SquashedGaussian(mean, low + (high - low) * (unbounded.tanh() + 1) / 2)


class Critic(ProjectingHead):
    """Twin Q networks."""

    def __init__(
        self, config: TwinCriticConfig, encoder: Encoder, actions: int, vector: int = 0
    ) -> None:
        super().__init__(config, encoder)
        inputs = self.projection_size + actions + vector
        self.twins = nn.ModuleList(perceptron(inputs, config.hidden_size, 1) for _ in range(2))

    def outputs(self) -> list[nn.Module]:
        """Each twin's last layer."""
        return [[*twin.children()][-1] for twin in self.twins]

    def forward(self, latent: Tensor, actions: Tensor, vector: Tensor | None = None) -> Tensor:
        """[B, d, h, w], [B, A] and any [B, n] vector to [B, 2]."""
        inputs = self.inputs(latent, actions, vector)
        return torch.cat([twin(inputs) for twin in self.twins], dim=1)


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Two hidden layers, with orthogonal weights."""
    layers = nn.Sequential(
        Linear(inputs, hidden),
        nn.ReLU(),
        Linear(hidden, hidden),
        nn.ReLU(),
        Linear(hidden, outputs),
    )
    return orthogonal(layers, 1)
