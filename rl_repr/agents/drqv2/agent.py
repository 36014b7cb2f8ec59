"""DrQ-v2's update (Algorithm 1 of its paper)."""

import torch
from torch import Tensor

from rl_repr.agents.drqv2.config import DrQV2Config
from rl_repr.agents.drqv2.policy import DrQV2Policy, perturbed
from rl_repr.agents.off_policy import OffPolicyAgent, Update, bootstrap_vector
from rl_repr.agents.reward_scale import RewardScale
from rl_repr.agents.sac.losses import critic_loss
from rl_repr.agents.sac.networks import Critic
from rl_repr.compute import shares
from rl_repr.compute.acceleration import compilable, recordable
from rl_repr.compute.mps import to_device
from rl_repr.compute.optimization import descend, frozen_copy, fused_adam, move_towards
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import Clips
from rl_repr.objectives import Context, Host, View, spread
from rl_repr.objectives.combined import Objectives


class DrQV2(OffPolicyAgent):
    """The critic's loss and the objectives train the encoder, which has no target copy."""

    Config = DrQV2Config
    Policy = DrQV2Policy

    def __init__(self, run: RunConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(run, spec, device)
        agent, encoder = self.config, self.policy.encoder
        self.critic = Critic(agent, encoder, spec.actions, self.policy.vector_size)
        self.target_critic = frozen_copy(self.critic)
        self.scale = RewardScale(measured=agent.scale_rewards)
        to_device(self, device)
        host = Host(encoder, self.critic, spec, run.augmentation, self.autocast)
        self.host = host.with_target(encoder, self.target_critic)
        self.objectives = Objectives(run.enabled_objectives, self.host, device)

        rates = {"learning_rate": agent.learning_rate, "weight_decay": agent.weight_decay}
        self.critic_optimizer = fused_adam(
            [*encoder.parameters(), *self.critic.parameters(), *self.objectives.joint_parameters()],
            **rates,
        )
        self.actor_optimizer = fused_adam(self.policy.actor.parameters(), **rates)

    @recordable
    def update(self, clips: Clips[Tensor], weights: Tensor) -> Update:
        context = Context.of_clips(self.host, clips)
        if self.scale.measured:
            outputs = self.critic.outputs() + self.target_critic.outputs()
            self.scale.measure(self.n_step_return(clips)[0], outputs)
        loss, (priorities, metrics) = self.loss(context, weights, clips)
        metrics["gradient_norm"] = descend(self.critic_optimizer, loss, max_norm=None)

        loss = self.actor_loss(context.query.latent.detach(), context.vector(), weights)
        descend(self.actor_optimizer, loss, max_norm=None)
        move_towards(self.target_critic, self.critic, self.config.target_rate)
        metrics |= self.objectives.finish_update(context, weights)
        return Update(priorities, metrics | {"loss/actor": loss.detach()})

    @compilable
    def loss(
        self, context: Context, weights: Tensor, clips: Clips[Tensor]
    ) -> tuple[Tensor, Update]:
        """The critic's scalar to minimise (eq. 1)."""
        query = context.query
        target = self.td_target(clips, query)
        q_values = self.critic(query.latent, clips.actions[:, 0], context.vector())
        losses = critic_loss(q_values=q_values, target=target)

        total, metrics = self.objectives.add_to(losses, context)
        loss = (weights * total).mean()
        metrics |= {
            "loss/rl": losses.detach().mean(),
            "loss/total": loss.detach(),
            "q_value": (q_values.detach() * self.scale.unit).mean(),
            "latent_spread": spread(query.latent),
        }
        return loss, Update((q_values.detach() - target.unsqueeze(1)).abs().mean(dim=1), metrics)

    @torch.no_grad()
    def td_target(self, clips: Clips[Tensor], query: View | None = None) -> Tensor:
        """[B] the n-step target y: the online actor chooses, and the lower target critic judges."""
        latent, vector = self.host.view(clips.bootstrap, like=query).latent, bootstrap_vector(clips)
        later = self.target_critic(latent, self.noisy_actions(latent, vector), vector).amin(dim=1)
        returns, factors = self.n_step_return(clips)
        return returns / self.scale.divisor + factors * later

    @compilable
    def actor_loss(self, latent: Tensor, vector: Tensor | None, weights: Tensor) -> Tensor:
        """The actor's scalar to minimise (eq. 2), on a [B, d, h, w] latent."""
        q_values = self.critic(latent, self.noisy_actions(latent, vector), vector)
        return -(weights * q_values.amin(dim=1)).mean()

    def noisy_actions(self, latent: Tensor, vector: Tensor | None) -> Tensor:
        """The actor's [B, A] actions, plus clipped noise."""
        actions, limit = self.policy.actor(latent, vector), self.config.noise_clip
        noise = self.config.noise * shares.drawn_like(torch.randn_like, actions)
        return perturbed(actions, noise.clamp(-limit, limit))
