"""Dreamer's update (Algorithm 1 of its paper)."""

from functools import partial

import torch
from torch import Tensor

from rl_repr.agents.dreamer.config import DreamerConfig
from rl_repr.agents.dreamer.policy import DreamerPolicy
from rl_repr.agents.world_models.gaussian import GaussianAgent
from rl_repr.agents.world_models.returns import lambda_returns
from rl_repr.agents.world_models.rssm import ModelState, stacked
from rl_repr.compute import shares
from rl_repr.compute.acceleration import compilable, recordable
from rl_repr.compute.mps import to_device
from rl_repr.compute.optimization import descend, fused_adam
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import Windows
from rl_repr.networks.chance import LEARNING
from rl_repr.objectives.combined import Metrics


class Dreamer(GaussianAgent):
    """The model, the actor and the critic each have an optimiser and a loss of their own."""

    Config = DreamerConfig
    Policy = DreamerPolicy

    def __init__(self, run: RunConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(run, spec, device)
        config, actor = self.config, self.policy.actor
        self.critic = to_device(self.policy.head(3), device)
        adam = partial(fused_adam, epsilon=config.adam_epsilon)
        self.actor_optimizer = adam(actor.parameters(), learning_rate=config.actor_learning_rate)
        self.critic_optimizer = adam(
            self.critic.parameters(), learning_rate=config.critic_learning_rate
        )

    @recordable
    def update(self, windows: Windows[Tensor]) -> tuple[Metrics, dict[str, Tensor]]:
        context, limit = self.context(windows), self.config.max_gradient_norm
        windows = windows._replace(rewards=self.scaled(windows.rewards))
        filtered = self.filter(windows)
        loss, metrics = self.model_loss(windows, filtered)
        loss, logged = self.with_objectives(loss, context)
        features = self.dream(filtered.states.as_starts())
        actor_loss, returns, weights = self.actor_loss(features, windows.terminal.flatten())
        critic_loss = self.critic_loss(features[:, :-1].detach(), returns, weights)

        # In this order, no gradient passes through a network that has already moved.
        descend(self.actor_optimizer, actor_loss, limit)
        descend(self.critic_optimizer, critic_loss, limit)
        metrics["gradient_norm"] = descend(self.model_optimizer, loss, limit)
        losses = {"loss/total": loss, "loss/actor": actor_loss, "loss/critic": critic_loss}
        metrics |= {name: x.detach() for name, x in losses.items()}
        metrics["imagination/return"] = (returns * self.scale.unit).mean()
        return metrics | logged | self.finish_objectives(context), {}

    def kl_loss(self, divergences: Tensor) -> Tensor:
        """The free nats are shared by the whole batch, unlike PlaNet's."""
        return shares.whole(divergences).mean().clamp(min=self.config.free_nats)

    def dream(self, state: ModelState) -> Tensor:
        """The [N, K, F] features of the states that the actor reaches from [N] starts."""
        states = []
        for _ in range(self.config.imagination_steps):
            actions = self.policy.sample(state.features.detach(), LEARNING)
            states.append(state := self.policy.rssm.imagine(state, actions))
        return stacked(states).features

    @compilable
    def actor_loss(self, features: Tensor, ended: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The actor's scalar (eq. 7), and the [N, K − 1] returns (eq. 6) and their weights.

        Args:
            ended: [N] bool, True where a rollout began after the end of an episode.
        """
        config, policy, visited = self.config, self.policy, features[:, :-1]
        discounts = policy.discounts(visited, config.discount)
        returns = lambda_returns(
            rewards=policy.reward_head(visited).squeeze(-1),
            discounts=discounts,
            next_values=self.critic(features[:, 1:]).squeeze(-1),
            trace_decay=config.return_lambda,
        )
        weights = torch.cat([~ended[:, None], discounts[:, :-1].detach()], dim=1).cumprod(dim=1)
        return -(weights * returns).mean(), returns.detach(), weights

    @compilable
    def critic_loss(self, features: Tensor, returns: Tensor, weights: Tensor) -> Tensor:
        """The critic's scalar (eq. 8), in the [N, K − 1] states that have returns."""
        return (weights * (self.critic(features).squeeze(-1) - returns).square() / 2).mean()
