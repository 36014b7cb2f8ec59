"""Rainbow's update."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.agents.base import OffPolicyAgent, Update
from rl_repr.agents.rainbow.config import RainbowConfig
from rl_repr.agents.rainbow.losses import n_step_return, project_distribution
from rl_repr.agents.rainbow.policy import RainbowPolicy
from rl_repr.envs import EnvSpec
from rl_repr.experience import Clips
from rl_repr.networks.augment import random_intensity, random_shift
from rl_repr.networks.encoders import Encoder
from rl_repr.networks.layers import to_unit_range
from rl_repr.objectives.base import Context, Shapes, View, spread
from rl_repr.optimization import descend, fused_adam
from rl_repr.seeding import draw_seed, stream

if TYPE_CHECKING:
    from rl_repr.config import Config


class Rainbow(OffPolicyAgent):
    """One optimiser trains the encoder, the head and every objective, in one step."""

    policy: RainbowPolicy

    def __init__(self, config: Config, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(config.precision, device)
        assert isinstance(config.agent, RainbowConfig)
        self.config = config.agent
        self.augmentation = config.augmentation
        self.stack = config.env.frame_stack
        self.noise = torch.Generator(device).manual_seed(draw_seed(stream(config.seed, "noise")))
        self.updates = 0

        self.policy = RainbowPolicy(config, spec)
        # A target that is copied after every update is the online network itself.
        lagging = self.config.target_period > 1
        self.target = copy.deepcopy(self.policy).requires_grad_(False) if lagging else None
        shapes = Shapes(
            latent=self.policy.encoder.latent_shape,
            projection=self.policy.head.projection_size,
            action=spec.actions,
        )
        self.objectives = nn.ModuleDict(
            {
                name: objective.build(shapes)
                for name, objective in config.objectives.enabled().items()
            }
        )
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        self.trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self.optimizer = fused_adam(
            self.trained,
            learning_rate=self.config.learning_rate,
            epsilon=self.config.adam_epsilon,
        )

    def update(self, clips: Clips[Tensor], weights: Tensor) -> Update:
        loss, result = self.loss(clips, weights)
        norm = descend(self.optimizer, loss, self.config.max_gradient_norm)

        self.updates += 1
        if self.target is not None and self.updates % self.config.target_period == 0:
            self.target.load_state_dict(self.policy.state_dict())
        return Update(result.priorities, result.metrics | {"gradient_norm": norm})

    def loss(self, clips: Clips[Tensor], weights: Tensor) -> tuple[Tensor, Update]:
        """The scalar to minimise. The RL loss and every objective train the encoder."""
        query = self.view(clips.frames[:, : self.stack])
        outputs = _choose(self.policy.head(query.latent, self.noise), clips.actions[:, 0])
        # Priorities follow the RL loss alone, so they mean the same with any objective.
        losses, priorities = self.td_loss(outputs, self.td_target(clips))
        metrics = {
            "loss/rl": losses.mean(),
            "q_value": self.policy.values(outputs).mean(),
            "latent_spread": spread(query.latent),
        }

        context = Context(
            clips=clips,
            actions=F.one_hot(clips.actions, self.policy.actions).float(),
            query=query,
            view=self.view,
            encoder=self.policy.encoder,
            project=self.policy.head.project,
            autocast=self.autocast,
        )
        for name, objective in self.objectives.items():
            auxiliary, logged = objective(context)
            losses = losses + auxiliary
            metrics[f"loss/{name}"] = auxiliary.mean()
            metrics |= {f"{name}/{key}": value for key, value in logged.items()}

        loss = metrics["loss/total"] = (weights * losses).mean()
        return loss, Update(priorities, {name: value.detach() for name, value in metrics.items()})

    @torch.no_grad()
    def td_target(self, clips: Clips[Tensor]) -> Tensor:
        """[B, atoms] the n-step target: a distribution, or with one atom a value."""
        config, online = self.config, self.policy
        target = online if self.target is None else self.target
        _, pixels = self.augment(clips.bootstrap)
        latent = self.encode(target.encoder, pixels)[0]
        outputs = chooser = target.head(latent, self.noise)
        if config.double_q and target is not online:
            chooser = online.head(self.encode(online.encoder, pixels)[0], self.noise)
        elif config.double_q and config.noisy_sigma > 0:
            chooser = online.head(latent, self.noise)  # only the noise tells the two apart
        best = _choose(outputs, online.values(chooser).argmax(dim=1))

        rewards = clips.rewards[:, : config.n_step]
        if config.reward_clip is not None:
            rewards = rewards.clamp(-config.reward_clip, config.reward_clip)
        returns, factors = n_step_return(
            rewards=rewards,
            terminal=clips.terminal[:, : config.n_step],
            valid=clips.valid[:, : config.n_step],
            discount=config.discount,
        )
        if config.loss == "huber":
            return returns.unsqueeze(1) + factors.unsqueeze(1) * best
        return project_distribution(
            probabilities=best.softmax(dim=1),
            returns=returns,
            factors=factors,
            support=online.support,
        )

    def td_loss(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """[B] losses and [B] priorities, from [B, atoms] outputs and targets."""
        if self.config.loss == "huber":
            losses = F.huber_loss(outputs, target, reduction="none").squeeze(1)
            return losses, (outputs.detach() - target).abs().squeeze(1)
        losses = -(target * outputs.log_softmax(dim=1)).sum(dim=1)
        if self.config.priority == "kl":
            return losses, (losses.detach() + torch.xlogy(target, target).sum(dim=1)).clamp(min=0)
        return losses, losses.detach()

    def view(self, stacks: Tensor) -> View:
        """Augment [B, F, C, H, W] bytes with a new draw, and encode them."""
        shifted, pixels = self.augment(stacks)
        return View(shifted, *self.encode(self.policy.encoder, pixels))

    def augment(self, stacks: Tensor) -> tuple[Tensor, Tensor]:
        """Byte stacks as floats: after the shift, and after the intensity change too."""
        shifted = to_unit_range(random_shift(stacks, self.augmentation.shift))
        return shifted, random_intensity(shifted, self.augmentation.intensity)

    def encode(self, encoder: Encoder, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        with self.autocast():
            return encoder(pixels)


def _choose(outputs: Tensor, actions: Tensor) -> Tensor:
    """From [B, actions, atoms], the [B, atoms] rows of [B] actions."""
    return outputs.take_along_dim(actions.view(-1, 1, 1), dim=1).squeeze(1)
