"""An agent of one's own: DQN with n-step returns (Mnih et al. 2015). Train it with `dqn.yaml`."""

import math

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from rl_repr.agents import (
    Clips,
    Decision,
    EnvSpec,
    Exploration,
    Observation,
    OffPolicyAgent,
    OffPolicyConfig,
    Policy,
    RunConfig,
    Scheduled,
    State,
    Update,
    descend,
    frozen_copy,
    fused_adam,
    move_towards,
)
from rl_repr.networks import EpsilonGreedy, Head, best_actions
from rl_repr.objectives import Context, Host, Objectives


class DQNConfig(OffPolicyConfig):
    """Its settings, and what it declares: discrete actions, and clips of `n_step` steps."""

    actions = ("discrete",)
    splits_batches = True  # its loss is a mean over samples, so --learners can share it out

    learning_rate: Scheduled[float] = Field(5e-4, gt=0)
    discount: Scheduled[float] = Field(0.99, ge=0, le=1)
    n_step: Scheduled[int] = Field(5, ge=1)
    epsilon: Scheduled[float] = Field("linear 1 to 0.05 over 2k steps", ge=0, le=1)
    target_rate: float = Field(0.02, gt=0, le=1)
    hidden_size: int = Field(128, ge=1)

    @property
    def horizon(self) -> int:
        return self.n_step


class QNetwork(Head):
    """From a latent to action values. Objectives share its first layer."""

    def __init__(self, inputs: int, hidden: int, actions: int) -> None:
        super().__init__()
        self.projection_size = hidden
        self.hidden, self.output = nn.Linear(inputs, hidden), nn.Linear(hidden, actions)

    def project(self, latent: Tensor) -> Tensor:
        return self.hidden(latent.flatten(1))

    def forward(self, latent: Tensor) -> Tensor:
        """[B, d, h, w] to [B, actions]."""
        return self.output(self.project(latent).relu())


class DQNPolicy(Policy):
    """It is ε-greedy in training, and greedy otherwise."""

    def __init__(self, run: RunConfig, spec: EnvSpec) -> None:
        super().__init__(run, spec)
        self.encoder = run.build_encoder(spec)
        features = math.prod(self.encoder.latent_shape)
        self.head = QNetwork(features, self.config.hidden_size, spec.actions)

    def act(
        self, observation: Observation, state: State, first: Tensor, exploration: Exploration | None
    ) -> tuple[Decision, State]:
        latent, state = self.encode(observation, state, first)
        values, mask = self.head(latent), observation.mask
        if exploration is None or not exploration.training:
            return Decision(best_actions(values, mask), {"q_values": values}), state
        epsilon = self.value_of(self.config.epsilon, exploration)
        rows, actions = values.shape
        choice = EpsilonGreedy(epsilon, exploration.rng, rows=rows, actions=actions, mask=mask)
        return Decision(choice.choose(values), {}), state


class DQN(OffPolicyAgent):
    """One optimiser trains the policy, and any objectives that the recipe names."""

    Config = DQNConfig
    Policy = DQNPolicy

    def __init__(self, run: RunConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(run, spec, device)
        self.target = frozen_copy(self.policy)
        host = Host(self.policy.encoder, self.policy.head, spec, run.augmentation, self.autocast)
        self.host = host.with_target(self.target.encoder, self.target.head)
        self.objectives = Objectives(run.enabled_objectives, self.host, device)
        self.optimizer = fused_adam(
            [*self.policy.parameters(), *self.objectives.joint_parameters()],
            learning_rate=self.config.learning_rate,
        )

    def update(self, clips: Clips[Tensor], weights: Tensor) -> Update:
        context = Context.of_clips(self.host, clips)  # it augments and encodes the sampled stacks
        values = self.policy.head(context.query.latent).gather(1, clips.actions[:, :1]).squeeze(1)
        with torch.no_grad():
            returns, factors = self.n_step_return(clips)
            following = self.host.target.view(clips.bootstrap, like=context.query).latent
            later = self.target.head(following)
            best = best_actions(later, clips.bootstrap_mask)
            targets = returns + factors * later.gather(1, best[:, None]).squeeze(1)

        losses = F.huber_loss(values, targets, reduction="none")
        losses, metrics = self.objectives.add_to(losses, context)
        loss = (weights * losses).mean()
        descend(self.optimizer, loss, max_norm=10)
        move_towards(self.target, self.policy, self.config.target_rate)
        metrics |= self.objectives.finish_update(context, weights)
        return Update((values - targets).abs(), metrics | {"loss/total": loss})
