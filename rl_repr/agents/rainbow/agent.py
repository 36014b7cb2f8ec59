"""Rainbow's update."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.agents.off_policy import OffPolicyAgent, Update, bootstrap_vector
from rl_repr.agents.rainbow.config import RainbowConfig
from rl_repr.agents.rainbow.losses import project_distribution
from rl_repr.agents.rainbow.policy import RainbowPolicy
from rl_repr.compute import shares
from rl_repr.compute.acceleration import compilable, recordable
from rl_repr.compute.optimization import descend, frozen_copy, fused_adam, move_towards
from rl_repr.compute.seeding import draw_seed, stream
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import Clips
from rl_repr.networks.distributions import best_actions
from rl_repr.networks.heads import Noise
from rl_repr.objectives import Context, Host, View, spread
from rl_repr.objectives.combined import Objectives


class Networks(NamedTuple):
    """The network that learns, and the one that gives its targets, which may be the same."""

    online: RainbowPolicy
    target: RainbowPolicy


class Rainbow(OffPolicyAgent):
    """One optimiser trains the encoder, the head and the objectives that join its loss.

    `policy` is whichever of the `networks` plays. The other is saved as `target` or `online`.
    """

    Config = RainbowConfig
    Policy = RainbowPolicy

    def __init__(self, run: RunConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(run, spec, device)
        self.noise = torch.Generator(device).manual_seed(draw_seed(stream(run.seed, "noise")))
        online = target = self.policy
        self.target = None
        if self.config.has_target:
            target = frozen_copy(online)
            if self.config.act_with_target:
                self.policy, self.online = target, online
                online.normalizer = target.normalizer  # only the policy's takes measurements
                if run.init and run.init.frozen:
                    online.encoder = target.encoder
            else:
                self.target = target
        self.networks = Networks(online, target)
        self.host = Host(online.encoder, online.head, spec, run.augmentation, self.autocast)
        if target is not online:
            self.host = self.host.with_target(target.encoder, target.head)
        self.objectives = Objectives(run.enabled_objectives, self.host, device)

        self.optimizer = fused_adam(
            [*online.parameters(), *self.objectives.joint_parameters()],
            learning_rate=self.config.learning_rate,
            epsilon=self.config.adam_epsilon,
            weight_decay=self.config.weight_decay,
        )

    def update(self, clips: Clips[Tensor], weights: Tensor) -> Update:
        update = self.step(clips, weights)
        self.updates += 1
        if self.config.has_target and self.updates % self.config.target_period == 0:
            move_towards(self.networks.target, self.networks.online, self.config.target_rate)
        return update

    def reset_apart(self) -> list[nn.Module]:
        return [self.networks.target] if self.config.target_rate < 1 else []  # as in BBF's code

    @recordable
    def step(self, clips: Clips[Tensor], weights: Tensor) -> Update:
        online = self.networks.online
        if online.scale.measured:
            returns, factors = self.n_step_return(clips, reward_clip=self.config.reward_clip)
            # An average of two networks makes sense only if they share their unit.
            for network in self.networks if self.config.target_rate < 1 else [online]:
                network.measure(returns=returns, factors=factors)
        passes = 3 if self.config.double_q else 2  # through a head, each with its own noise
        noise = [normal for _ in range(passes) for normal in online.head.draw(self.noise)]
        loss, (priorities, metrics) = self.loss(clips, weights, noise)
        metrics["gradient_norm"] = descend(self.optimizer, loss, self.config.max_gradient_norm)
        if self.objectives:
            metrics |= self.objectives.finish_update(Context.of_clips(self.host, clips), weights)
        return Update(priorities, metrics)

    @compilable
    def loss(
        self, clips: Clips[Tensor], weights: Tensor, noise: Noise = None
    ) -> tuple[Tensor, Update]:
        """The scalar to minimise. The RL loss and every objective train the encoder."""
        noise = self.noise if noise is None else noise
        online, context = self.networks.online, Context.of_clips(self.host, clips)
        latent = context.query.latent
        if (scale := self.config.encoder_gradient_scale) != 1:
            latent = latent.detach().lerp(latent, scale)
        outputs = _choose(online.head(latent, noise, context.vector()), clips.actions[:, 0])
        losses, priorities = self.td_loss(outputs, self.td_target(clips, context.query, noise))

        total, metrics = self.objectives.add_to(losses, context)
        if self.config.priority == "total":  # as CURL's code does
            priorities = priorities + shares.whole((total - losses).detach()).mean().clamp(min=0)
        loss = (weights * total).mean()
        metrics |= {
            "loss/rl": losses.detach().mean(),
            "loss/total": loss.detach(),
            "q_value": (online.values(outputs.detach()) * online.scale.unit).mean(),
            "latent_spread": spread(latent),
        }
        return loss, Update(priorities, metrics)

    @torch.no_grad()
    def td_target(
        self, clips: Clips[Tensor], query: View | None = None, noise: Noise = None
    ) -> Tensor:
        """[B, atoms] the n-step target in the online unit: a distribution, or one atom's value."""
        config, (online, target) = self.config, self.networks
        noise = self.noise if noise is None else noise
        view = (self.host.target or self.host).view(clips.bootstrap, like=query)
        latent, vector = view.latent, bootstrap_vector(clips)
        outputs = chooser = target.head(latent, noise, vector)
        if config.double_q and target is not online:
            chooser = online.head(self.host.encode(view.inputs).latent, noise, vector)
        elif config.double_q and config.noisy_sigma > 0:
            chooser = online.head(latent, noise, vector)  # only the noise tells the two apart
        best = _choose(outputs, best_actions(online.values(chooser), clips.bootstrap_mask))

        returns, factors = self.n_step_return(clips, reward_clip=config.reward_clip)
        # The target network keeps the unit and the atoms that it was copied with.
        unit = online.scale.divisor
        returns, factors = returns / unit, factors * (target.scale.unit / unit)
        if config.loss == "huber":
            return returns.unsqueeze(1) + factors.unsqueeze(1) * best
        return project_distribution(
            probabilities=best.softmax(dim=1),
            returns=returns,
            factors=factors,
            support=target.support,
            onto=online.support if online.scale.measured else None,
        )

    def td_loss(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """[B] losses and [B] priorities, from [B, atoms] outputs and targets."""
        if self.config.loss == "huber":
            # Huber's linear part suits clipped rewards. It would discount a rare large one.
            if self.config.measures_returns:
                losses = (outputs - target).square().squeeze(1) / 2
            else:
                losses = F.huber_loss(outputs, target, reduction="none").squeeze(1)
            return losses, (outputs.detach() - target).abs().squeeze(1)
        losses = -(target * outputs.log_softmax(dim=1)).sum(dim=1)
        if self.config.priority == "kl":
            return losses, (losses.detach() + torch.xlogy(target, target).sum(dim=1)).clamp(min=0)
        return losses, losses.detach()


def _choose(outputs: Tensor, actions: Tensor) -> Tensor:
    """From [B, actions, atoms], the [B, atoms] rows of [B] actions."""
    return outputs.take_along_dim(actions.view(-1, 1, 1), dim=1).squeeze(1)
