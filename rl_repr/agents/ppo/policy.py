"""The actor-critic network, and how it acts."""

import math

import torch
from torch import Tensor, nn

from rl_repr.agents.policy import Decision, Exploration, Policy, State
from rl_repr.agents.reward_scale import RewardScale
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.networks.distributions import Categorical
from rl_repr.networks.heads import ActorCriticHead


class PPOPolicy(Policy):
    """An encoder and an actor-critic head. It samples its actions in evaluation too."""

    def __init__(self, run: RunConfig, spec: EnvSpec) -> None:
        super().__init__(run, spec)
        self.build_networks()
        self.scale = RewardScale(measured=self.config.scale_rewards)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def build_networks(self) -> None:
        self.encoder = self.run.build_encoder(self.spec)
        self.encoder.make_orthogonal()
        self.head = ActorCriticHead(
            inputs=math.prod(self.encoder.latent_shape),
            hidden=self.config.hidden_size,
            actions=self.spec.actions,
        )

    def forward(self, latent: Tensor) -> tuple[Categorical, Tensor]:
        """[B, d, h, w] to the actions' distribution, and [B] values in the unit of `scale`."""
        logits, values = self.head(latent)
        return Categorical(logits.log_softmax(dim=1)), values

    def act(
        self, observation: Tensor, state: State, first: Tensor, exploration: Exploration | None
    ) -> tuple[Decision, State]:
        latent, state = self.encode(observation, state, first)
        distribution, values = self(latent)
        return self.decide(distribution, values, exploration), state

    def decide(
        self, distribution: Categorical, values: Tensor, exploration: Exploration | None
    ) -> Decision:
        """Choose [N] actions, and record what the loss needs."""
        if exploration is None:
            return Decision(distribution.mode(), distribution._asdict())
        actions = distribution.sample(exploration.rng)
        # Values are stored in the environment's units, since the learner's may move meanwhile.
        extras = {"log_probability": distribution.log_prob(actions)}
        return Decision(actions, extras | {"value": values * self.scale.unit})

    def trained_networks(self) -> list[nn.Module]:
        """Those that PPO's loss trains."""
        return [self.encoder, self.head]

    def value_layers(self) -> list[nn.Module]:
        """The last layers of the value, which are rescaled when its unit moves."""
        return [self.head.value]

    def evaluation_settings(self) -> dict[str, float | bool]:
        return super().evaluation_settings() | {"sampled": True}
