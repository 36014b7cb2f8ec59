"""The encoder and the actor, and how they act."""

import torch
from torch import Tensor

from rl_repr.agents.policy import Decision, Exploration, Observation, Policy, State
from rl_repr.agents.sac.networks import Actor
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec


def uniform_decision(exploration: Exploration, rows: int, actions: int) -> Decision:
    """The warm-up's [rows, actions] numbers, uniform in [−1, 1]."""
    return Decision(torch.from_numpy(exploration.rng.uniform(-1, 1, (rows, actions))).float(), {})


class SACPolicy(Policy):
    """Its actions lie in [−1, 1]; environments map them onto their own bounds."""

    def __init__(self, run: RunConfig, spec: EnvSpec) -> None:
        super().__init__(run, spec)
        self.encoder = run.build_encoder(spec)
        centre_only = self.config.centre_taps and "agent.centre_taps" not in run.unused()
        self.encoder.make_orthogonal(centre_only=centre_only)
        self.actor = Actor(self.config, self.encoder, spec.actions, self.vector_size)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def act(
        self, observation: Observation, state: State, first: Tensor, exploration: Exploration | None
    ) -> tuple[Decision, State]:
        """Training acts uniformly during the warm-up, then samples. Evaluation takes the mode."""
        if exploration and exploration.training and exploration.steps < self.warmup_steps:
            return uniform_decision(exploration, len(first), self.spec.actions), state
        latent, state = self.encode(observation, state, first)
        distribution = self.actor(latent, observation.vector)
        if exploration and exploration.training:
            return Decision(distribution.sample(exploration.rng), {}), state
        return Decision(distribution.mode(), {}), state
