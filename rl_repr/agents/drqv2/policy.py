"""The encoder and the deterministic actor, and how they act."""

import numpy as np
import torch
from torch import Tensor

from rl_repr.agents.drqv2.config import DrQV2Config
from rl_repr.agents.policy import Decision, Exploration, Observation, Policy, State
from rl_repr.agents.sac.networks import ProjectingHead, perceptron
from rl_repr.agents.sac.policy import uniform_decision
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.networks.encoders import Encoder

_BOUND = 1 - 1e-6


def perturbed(actions: Tensor, noise: Tensor) -> Tensor:
    """Add noise to [B, A] actions, within their bounds. The gradient ignores the bounds."""
    noisy = actions + noise
    return noisy - noisy.detach() + noisy.detach().clamp(-_BOUND, _BOUND)


class Actor(ProjectingHead):
    """The policy's network after the encoder."""

    def __init__(self, config: DrQV2Config, encoder: Encoder, actions: int, vector: int) -> None:
        super().__init__(config, encoder)
        self.layers = perceptron(self.projection_size + vector, config.hidden_size, actions)

    def forward(self, latent: Tensor, vector: Tensor | None = None) -> Tensor:
        """[B, d, h, w] and any [B, n] vector to [B, A] actions."""
        return self.layers(self.inputs(latent, vector)).tanh()


class DrQV2Policy(Policy):
    """Its actions lie in [−1, 1]; environments map them onto their own bounds."""

    def __init__(self, run: RunConfig, spec: EnvSpec) -> None:
        super().__init__(run, spec)
        self.encoder = run.build_encoder(spec)
        self.encoder.make_orthogonal()
        self.actor = Actor(self.config, self.encoder, spec.actions, self.vector_size)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def act(
        self, observation: Observation, state: State, first: Tensor, exploration: Exploration | None
    ) -> tuple[Decision, State]:
        """Training acts uniformly during the warm-up, and then adds unclipped noise."""
        if exploration and exploration.training and exploration.steps < self.warmup_steps:
            return uniform_decision(exploration, len(first), self.spec.actions), state
        latent, state = self.encode(observation, state, first)
        actions = self.actor(latent, observation.vector)
        if exploration and exploration.training:
            normal = torch.from_numpy(exploration.rng.standard_normal(actions.shape, np.float32))
            actions = perturbed(actions, self.value_of(self.config.noise, exploration) * normal)
        return Decision(actions, {}), state
