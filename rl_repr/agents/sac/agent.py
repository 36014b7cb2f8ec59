"""SAC's update."""

import math

import torch
from torch import Tensor, nn

from rl_repr.agents.off_policy import OffPolicyAgent, Update, bootstrap_vector
from rl_repr.agents.reward_scale import RewardScale
from rl_repr.agents.sac.config import SACConfig
from rl_repr.agents.sac.losses import critic_loss, soft_value, temperature_loss
from rl_repr.agents.sac.networks import Critic
from rl_repr.agents.sac.policy import SACPolicy
from rl_repr.compute import shares
from rl_repr.compute.acceleration import compilable, recordable
from rl_repr.compute.mps import to_device
from rl_repr.compute.optimization import descend, frozen_copy, fused_adam, move_towards
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import Clips
from rl_repr.objectives import Context, Host, View, spread
from rl_repr.objectives.combined import Objectives


class SAC(OffPolicyAgent):
    """The critic's loss and the objectives train the encoder. The actor's loss never does."""

    Config = SACConfig
    Policy = SACPolicy

    def __init__(self, run: RunConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(run, spec, device)
        agent, encoder = self.config, self.policy.encoder
        self.target_entropy = -spec.actions
        self.critic = Critic(agent, encoder, spec.actions, self.policy.vector_size)
        self.target_encoder, self.target_critic = frozen_copy(encoder), frozen_copy(self.critic)
        self.log_temperature = nn.Parameter(torch.tensor([math.log(agent.initial_temperature)]))
        self.scale = RewardScale(measured=agent.scale_rewards)
        to_device(self, device)
        host = Host(encoder, self.critic, spec, run.augmentation, self.autocast)
        self.host = host.with_target(self.target_encoder, self.target_critic)
        self.objectives = Objectives(run.enabled_objectives, self.host, device)

        rates = {"learning_rate": agent.learning_rate, "weight_decay": agent.weight_decay}
        self.critic_optimizer = fused_adam(
            [*encoder.parameters(), *self.critic.parameters(), *self.objectives.joint_parameters()],
            **rates,
        )
        self.actor_optimizer = fused_adam(self.policy.actor.parameters(), **rates)
        self.temperature_optimizer = fused_adam(
            [self.log_temperature],
            learning_rate=agent.temperature_learning_rate,
            beta1=agent.temperature_beta1,
        )

    def update(self, clips: Clips[Tensor], weights: Tensor) -> Update:
        periods = (self.config.actor_period, self.config.target_period)
        update = self.step(clips, weights, *(self.updates % period == 0 for period in periods))
        self.updates += 1
        return update

    @recordable
    def step(
        self, clips: Clips[Tensor], weights: Tensor, actor_due: bool, target_due: bool
    ) -> Update:
        context = Context.of_clips(self.host, clips)
        longer = clips if clips.bootstrap.shape[1] else None  # one-step returns need no such stack
        if self.scale.measured:
            outputs = self.critic.outputs() + self.target_critic.outputs()
            self.scale.measure(self.returns(context, longer)[0], outputs)
        loss, (priorities, metrics) = self.loss(context, weights, longer)
        metrics["gradient_norm"] = descend(self.critic_optimizer, loss, max_norm=None)
        if actor_due:
            # The latent is one critic step old, which saves encoding the stack again.
            metrics |= self.update_actor(context.query.latent.detach(), weights, context.vector())
        if target_due:
            self.update_target()
        metrics |= self.objectives.finish_update(context, weights)
        return Update(priorities, metrics)

    @compilable
    def loss(
        self, context: Context, weights: Tensor, longer: Clips[Tensor] | None = None
    ) -> tuple[Tensor, Update]:
        """The critic's scalar to minimise. Several views give DrQ's eqs. 1 and 3.

        Args:
            longer: The batch's clips, if returns can span more than one step.
        """
        queries, vector = [context.query], context.vector()
        if longer is None:
            later, next_vector = context.stack(1), context.vector(1)
            followers = [context.following()]  # objectives share this view
        else:
            later, next_vector, followers = longer.bootstrap, bootstrap_vector(longer), []
        for view in range(self.config.views):
            if view:
                queries.append(self.host.view(context.stack()))
            if view or not followers:
                with torch.no_grad():
                    followers.append(self.host.view(later, like=queries[-1]))

        next_value = torch.stack([self.next_value(x, next_vector) for x in followers]).mean(dim=0)
        returns, factors = self.returns(context, longer)
        target = returns / self.scale.divisor + factors * next_value
        q_values = [self.critic(view.latent, context.actions[:, 0], vector) for view in queries]
        losses = torch.stack([critic_loss(q_values=q, target=target) for q in q_values]).sum(dim=0)

        total, metrics = self.objectives.add_to(losses, context)
        loss = (weights * total).mean()
        metrics |= {
            "loss/rl": losses.detach().mean(),
            "loss/total": loss.detach(),
            "q_value": (q_values[0].detach() * self.scale.unit).mean(),
            "latent_spread": spread(context.query.latent),
        }
        return loss, Update((q_values[0].detach() - target.unsqueeze(1)).abs().mean(dim=1), metrics)

    def returns(self, context: Context, longer: Clips[Tensor] | None) -> tuple[Tensor, Tensor]:
        """[B] sums of rewards, and the [B] factors of the values that follow them."""
        if longer is not None:
            return self.n_step_return(longer)
        # A time limit leaves the step valid, and the next stack ends on the true last frame.
        return context.rewards[:, 0], self.config.discount * context.valid[:, 0]

    @torch.no_grad()
    def next_value(self, view: View, vector: Tensor | None = None) -> Tensor:
        """[B] soft values: the online actor chooses, and the target critic judges."""
        assert self.host.target is not None
        actions, log_density = self.sample(view.latent, vector)
        q_values = self.target_critic(self.host.target.encode(view.inputs).latent, actions, vector)
        return soft_value(q_values=q_values, log_density=log_density, temperature=self.temperature)

    def update_actor(
        self, latent: Tensor, weights: Tensor, vector: Tensor | None = None
    ) -> dict[str, Tensor]:
        """One step of the actor (eq. 7) and one of the temperature, on a [B, d, h, w] latent."""
        values, log_density = self.actor_values(latent, vector)
        temperature = self.temperature
        descend(self.actor_optimizer, -(weights * values).mean(), max_norm=None)
        losses = temperature_loss(
            temperature=temperature, log_density=log_density, target_entropy=self.target_entropy
        )
        descend(self.temperature_optimizer, (weights * losses).mean(), max_norm=None)
        logged = {
            "loss/actor": -values,
            "sac/entropy": -log_density,
            "sac/temperature": temperature,
        }
        return {name: value.detach().mean() for name, value in logged.items()}

    @compilable
    def actor_values(self, latent: Tensor, vector: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """[B] soft values of the actor's own actions, and their [B] log-densities."""
        actions, log_density = self.sample(latent, vector)
        values = soft_value(
            q_values=self.critic(latent, actions, vector),
            log_density=log_density,
            temperature=self.temperature.detach(),
        )
        return values, log_density.detach()

    def update_target(self) -> None:
        config, critic, target = self.config, self.critic, self.target_critic
        move_towards(self.target_encoder, self.policy.encoder, config.encoder_target_rate)
        move_towards(target.projection, critic.projection, config.encoder_target_rate)
        move_towards(target.twins, critic.twins, config.q_target_rate)

    def sample(self, latent: Tensor, vector: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """[B, A] actions from the actor, and their [B] log-densities."""
        distribution = self.policy.actor(latent, vector)
        return distribution.rsample(shares.drawn_like(torch.randn_like, distribution.mean))

    @property
    def temperature(self) -> Tensor:
        return self.log_temperature.exp()
