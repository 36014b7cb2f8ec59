"""PPO's updates."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from rl_repr.agents.on_policy import OnPolicyAgent
from rl_repr.agents.ppo.config import PPOConfig
from rl_repr.agents.ppo.lookahead import Lookahead, look_ahead
from rl_repr.agents.ppo.losses import (
    clipped_policy_loss,
    generalized_advantages,
    inconsistency,
)
from rl_repr.agents.ppo.policy import PPOPolicy
from rl_repr.compute import shares
from rl_repr.compute.acceleration import compilable, recordable
from rl_repr.compute.optimization import descend, fused_adam
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import MASK, Rollout
from rl_repr.networks.augment import centre
from rl_repr.networks.distributions import Distribution
from rl_repr.networks.layers import gather_stacks, to_unit_range
from rl_repr.objectives import Context, Host
from rl_repr.objectives.combined import Objectives


class Seen(NamedTuple):
    """A rollout's N frames, their vectors, and any embeddings that a subclass makes of them."""

    frames: Tensor
    embeddings: Tensor | None = None
    vectors: Tensor | None = None

    def padded(self) -> Seen:
        """N changes with each rollout's episodes, but the next power of two seldom does."""
        rows = torch.arange(1 << len(self.frames).bit_length(), device=self.frames.device)
        return _rows(self, rows % len(self.frames))


class Situations(NamedTuple):
    """What the policy acted on in B steps.

    Attributes:
        histories: [B, L] indices into `Seen`.
        mask: [B, actions] bool, where there can be action masks.
        memory, first: For a recurrent policy, its [B, M] state before each step, and [B] whether
            an episode began there.
    """

    histories: Tensor
    mask: Tensor | None = None
    memory: Tensor | None = None
    first: Tensor | None = None


class Samples(NamedTuple):
    """B steps of a rollout. With a recurrent policy, they are whole sequences in order."""

    situations: Situations
    actions: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    returns: Tensor


def _rows(columns: Any, rows: Tensor) -> Any:
    return tree_map_only(Tensor, lambda column: column[rows], columns)


class PPO(OnPolicyAgent):
    """One optimiser trains the policy's networks, and the objectives that join its loss."""

    Config = PPOConfig
    Policy = PPOPolicy

    def __init__(self, run: RunConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(run, spec, device)
        self.augmentation, self.sequence_steps = run.augmentation, self.config.sequence_steps(run)
        # Dropout or batch statistics would move the ratio off 1 before any update.
        policy, self.host = self.policy.eval(), None
        if policy.encoder is not None:
            self.host = Host(policy.encoder, policy.head, spec, run.augmentation, self.autocast)
        self.objectives = Objectives(run.enabled_objectives, self.host, device)
        networks = nn.ModuleList(policy.trained_networks())
        self.optimizer = fused_adam(
            [*networks.parameters(), *self.objectives.joint_parameters()],
            learning_rate=self.config.learning_rate,
            epsilon=self.config.adam_epsilon,
            weight_decay=self.config.weight_decay,
        )

    def learn(self, rollout: Rollout[Tensor]) -> Iterator[dict[str, Tensor]]:
        seen = self.see(rollout.frames)._replace(vectors=rollout.vectors)
        samples, logged = self.prepare(seen, rollout)
        yield logged
        if self.static_shapes:
            seen = seen.padded()
        count, ahead = len(samples.actions), look_ahead(rollout, self.run.future_frames)
        sequences = torch.arange(count, device=self.device).view(-1, self.sequence_steps)
        for epoch in range(self.config.epochs):
            order = sequences[torch.randperm(len(sequences), device=self.device)]
            batches = order.tensor_split(self.config.batches(self.run, count))
            for number, chosen in enumerate(batches):
                with shares.splitting(len(chosen)):
                    rows = shares.own(chosen).flatten()
                    metrics = self.step(seen, *_rows((samples, ahead), rows))
                if epoch == number == 0:
                    yield {"ppo/initial_kl": metrics["ppo/kl"]}
                yield metrics

    @recordable
    def step(self, seen: Seen, batch: Samples, later: Lookahead) -> dict[str, Tensor]:
        context = self.context(seen, batch.situations.histories, later)
        loss, metrics = self.loss(seen, batch, context)
        norm = descend(self.optimizer, loss, self.config.max_gradient_norm)
        if context is not None:
            metrics |= self.objectives.finish_update(context)
        return metrics | {"gradient_norm": norm}

    def see(self, frames: Tensor) -> Seen:
        return Seen(frames)

    @torch.no_grad()
    def prepare(self, seen: Seen, rollout: Rollout[Tensor]) -> tuple[Samples, dict[str, Tensor]]:
        """The rollout's steps with their advantages and scaled returns, and scalars to log."""
        config, rewards, values = self.config, rollout.rewards, rollout.extras["value"]
        if config.reward_clip is not None:
            rewards = rewards.clamp(-config.reward_clip, config.reward_clip)
        scale = self.policy.scale
        bootstraps = self.bootstrap_values(seen, rollout) * scale.unit
        estimate = partial(
            generalized_advantages,
            rewards=rewards,
            terminal=rollout.terminal,
            cut=rollout.cut,
            discount=config.discount,
        )
        advantages = estimate(
            values=values, bootstrap_values=bootstraps, trace_decay=config.gae_lambda
        )
        if scale.measured:  # with no values, and λ = 1, the estimate is the discounted rewards
            sums = estimate(values=0 * values, bootstrap_values=0 * bootstraps, trace_decay=1)
            scale.measure(sums, self.policy.value_layers())
        advantages, returns = advantages / scale.divisor, (advantages + values) / scale.divisor
        variance, mean = torch.var_mean(advantages, correction=0)
        standardized = (advantages - mean) / (variance.sqrt() + 1e-8)

        extras = rollout.extras
        situations = Situations(rollout.histories, *map(extras.get, (MASK, "memory", "first")))
        steps = Samples(
            situations, rollout.actions, extras["log_probability"], standardized, returns
        )
        # Floored, since one rollout with constant returns would swamp the logged mean.
        explained = (1 - variance / (returns.var(correction=0) + 1e-8)).clamp(min=-1)
        logged = {"ppo/value": values.mean(), "ppo/explained_variance": explained}
        return tree_map_only(Tensor, lambda column: column.flatten(0, 1), steps), logged

    def bootstrap_values(self, seen: Seen, rollout: Rollout[Tensor]) -> Tensor:
        """[K] values of what follows the steps that were cut, in the unit of `scale`."""
        following = Situations(rollout.bootstraps)
        if "next_memory" in rollout.extras:
            memory = rollout.extras["next_memory"][rollout.cut]
            going_on = torch.zeros(len(memory), dtype=torch.bool, device=self.device)
            following = following._replace(memory=memory, first=going_on)
        parts = torch.arange(len(rollout.bootstraps), device=self.device)
        return torch.cat(
            [
                self.evaluate(seen, _rows(following, part), steps=1)[1]
                for part in parts.split(self.config.batch_size)
            ]
        )

    @compilable
    def loss(
        self, seen: Seen, batch: Samples, context: Context | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The scalar to minimise (PPO's eq. 9, negated), and scalars to log."""
        config = self.config
        query = None if context is None else context.query.latent
        acted_on = None if self.augmentation.enabled else query
        distribution, values = plain = self.evaluate(seen, batch.situations, acted_on)
        log_ratios = distribution.log_prob(batch.actions) - batch.log_probabilities
        ratios = log_ratios.exp()
        terms = {
            "loss/policy": clipped_policy_loss(
                ratios=ratios, advantages=batch.advantages, clip=config.ratio_clip
            ),
            "loss/value": (values - batch.returns).square(),
            "ppo/entropy": distribution.entropy(),
            "ppo/kl": log_ratios.expm1() - log_ratios,
            "ppo/clip_fraction": ((ratios - 1).abs() > config.ratio_clip).float(),
        }
        losses = terms["loss/rl"] = (
            terms["loss/policy"]
            + config.value_weight * terms["loss/value"]
            - config.entropy_weight * terms["ppo/entropy"]
        )
        # The ratio must compare two policies on the view that was acted on, so an augmented
        # view gets a term of its own.
        if self.augmentation.enabled:
            augmented = self.evaluate(seen, batch.situations, query)
            terms["loss/consistency"] = inconsistency(plain=plain, augmented=augmented)
            losses = losses + config.consistency_weight * terms["loss/consistency"]
        if context is not None:
            losses, logged = self.objectives.add_to(losses, context)
            terms |= logged
        terms["loss/total"] = losses
        return losses.mean(), {name: term.detach().mean() for name, term in terms.items()}

    def context(self, seen: Seen, histories: Tensor, ahead: Lookahead) -> Context | None:
        """The batch as objectives see it; None if neither they nor an augmentation need it."""
        if not (self.objectives or self.augmentation.enabled) or self.host is None:
            return None
        indices = torch.cat([histories[:, -self.run.env.frame_stack :], ahead.frames], dim=1)
        actions = self.host.action_vectors(ahead.actions).clamp(-1, 1)  # as the environment did
        frames, _, vectors = _rows(seen._replace(embeddings=None), indices)
        return Context(self.host, frames, actions, ahead.rewards, ahead.valid, vectors)

    def evaluate(
        self,
        seen: Seen,
        situations: Situations,
        latent: Tensor | None = None,
        steps: int | None = None,
    ) -> tuple[Distribution, Tensor]:
        """The actions' distribution and [B] values.

        Args:
            latent: [B, d, h, w] in place of the encoding of the stacks that were acted on.
            steps: The length of the sequences, if it is not that of a training batch's.
        """
        policy, (histories, mask, memory, first), features = self.policy, situations, None
        stacked = histories[:, -self.run.env.frame_stack :]
        with self.autocast():
            if policy.encoder is not None:
                latent = self.encode(seen.frames, stacked) if latent is None else latent
                vector = None if seen.vectors is None else seen.vectors[stacked].flatten(1)
                features = policy.head.features(latent, vector)
            if memory is not None and first is not None:
                steps = steps or self.sequence_steps
                features, _ = policy.remember(features, memory[::steps], first.view(-1, steps))
            return policy(features, mask, *self.other_inputs(seen, histories))

    def encode(self, frames: Tensor, stacked: Tensor) -> Tensor:
        """The [B, d, h, w] latents of the stacks at [B, F] indices, as they were acted on."""
        if frames.is_floating_point():
            return self.policy.encoder(frames[stacked]).latent
        stacks = centre(gather_stacks(frames, stacked), self.augmentation)
        dtype = torch.bfloat16 if self.bf16 else torch.float32
        return self.policy.encoder(to_unit_range(stacks, dtype)).latent

    def other_inputs(self, seen: Seen, histories: Tensor) -> tuple[Tensor, ...]:
        """What a subclass's policy takes besides the features and the mask."""
        return ()
