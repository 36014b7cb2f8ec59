"""The actor-critic network, and how it acts."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from rl_repr.agents.policy import Decision, Exploration, Observation, Policy, State
from rl_repr.agents.ppo.networks import ActionModel, Memory, StateHead
from rl_repr.agents.reward_scale import RewardScale
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.networks.distributions import Distribution
from rl_repr.networks.heads import ActorCriticHead


class PPOPolicy(Policy):
    """An encoder and an actor-critic head.

    Attributes:
        memory: The recurrent layer, if there is one. Its state is the policy's `memory`.
    """

    head: Any
    memory: Memory | None

    def __init__(self, run: RunConfig, spec: EnvSpec) -> None:
        super().__init__(run, spec)
        self.memory = None
        self.build_networks()
        self.action_model = ActionModel(spec)
        self.scale = RewardScale(measured=self.config.scale_rewards)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def build_networks(self) -> None:
        config = self.config
        self.encoder = self.run.build_encoder(self.spec)
        self.encoder.make_orthogonal()
        sizes = {"inputs": math.prod(self.encoder.latent_shape), "hidden": config.hidden_size}
        sizes |= {"actions": self.spec.actions, "memory": config.recurrent_size * config.remembers}
        if self.run.env.main == "state":
            self.head = StateHead(**sizes)
        else:
            self.head = ActorCriticHead(**sizes, vector=self.vector_size)
        if config.remembers:
            self.memory = Memory(config.recurrent, self.head.projection_size, config.recurrent_size)

    def remember(self, features: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Append the memory's outputs to [S·L, n] features. `Memory` describes the rest."""
        assert self.memory is not None
        outputs, state = self.memory(features.unflatten(0, first.shape), state, first)
        return torch.cat([features, outputs.flatten(0, 1)], dim=1), state

    def forward(self, features: Tensor, mask: Tensor | None = None) -> tuple[Distribution, Tensor]:
        """[B, n] to the actions' distribution, and [B] values in the unit of `scale`."""
        outputs, values = self.head(features)
        return self.action_model(outputs, mask), values

    def initial_state(self, count: int) -> State:
        return {} if self.memory is None else {"memory": torch.zeros(count, self.memory.state_size)}

    def act(
        self, observation: Observation, state: State, first: Tensor, exploration: Exploration | None
    ) -> tuple[Decision, State]:
        features, following, recalled = self.perceive(observation, state, first)
        distribution, values = self(features, observation.mask)
        return self.decide(distribution, values, exploration, recalled), following

    def perceive(
        self, observation: Observation, state: State, first: Tensor
    ) -> tuple[Tensor, State, dict[str, Tensor]]:
        """The head's [N, n] features, the next state, and what training needs of the memory."""
        latent, following = self.encode(observation, state, first)
        features = self.head.features(latent, observation.vector)
        if self.memory is None:
            return features, following, {}
        features, memory = self.remember(features, state["memory"], first[:, None])
        recalled = {"first": first, "memory": state["memory"], "next_memory": memory}
        return features, following | {"memory": memory}, recalled

    def decide(
        self,
        distribution: Distribution,
        values: Tensor,
        exploration: Exploration | None,
        recalled: dict[str, Tensor],
    ) -> Decision:
        """Choose N actions, and record what the loss needs."""
        if exploration is None or not (exploration.training or self.samples_in_evaluation):
            return Decision(distribution.mode(), distribution._asdict())
        actions = distribution.sample(exploration.rng)
        # Values are stored in the environment's units, since the learner's may move meanwhile.
        extras = {"log_probability": distribution.log_prob(actions)}
        return Decision(actions, extras | {"value": values * self.scale.unit} | recalled)

    def trained_networks(self) -> list[nn.Module]:
        """Those that PPO's loss trains."""
        parts = (self.encoder, self.head, self.memory, self.action_model)
        return [part for part in parts if part is not None]

    def value_layers(self) -> list[nn.Module]:
        """The last layers of the value, which are rescaled when its unit moves."""
        return [self.head.value_output]

    @property
    def samples_in_evaluation(self) -> bool:
        return self.config.eval_sampled and not self.spec.continuous

    def evaluation_settings(self) -> dict[str, float | bool]:
        return super().evaluation_settings() | {"sampled": self.samples_in_evaluation}
