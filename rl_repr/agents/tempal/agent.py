"""TempAl's updates: temporal alignment (section III-A) for its encoder, and PPO for the rest."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from rl_repr.agents.base import Recording
from rl_repr.agents.on_policy import Rollouts
from rl_repr.agents.ppo.agent import PPO, Seen
from rl_repr.agents.tempal.config import TempAlAgentConfig
from rl_repr.agents.tempal.networks import Embedder
from rl_repr.agents.tempal.policy import TempAlPolicy
from rl_repr.agents.tempal.settings import TempAlConfig
from rl_repr.compute import shares
from rl_repr.compute.acceleration import compilable, recordable
from rl_repr.compute.optimization import descend, fused_adam
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.networks.augment import random_shift
from rl_repr.networks.layers import to_unit_range
from rl_repr.objectives import spread
from rl_repr.objectives.alignment import alignment_loss
from rl_repr.objectives.combined import Metrics


class TempAl(PPO):
    """Only alignment trains the encoder E. PPO sees its embeddings as fixed inputs."""

    Config = TempAlAgentConfig
    Policy = TempAlPolicy

    def __init__(self, run: RunConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(run, spec, device)
        self.tempal = tempal = self.policy.tempal
        if tempal is not None:
            parameters = self.policy.embedder.parameters()
            self.tempal_optimizer = fused_adam(parameters, learning_rate=tempal.learning_rate)

    def pretrain(self, phase: str, replay: Rollouts, updates: int) -> Iterator[Metrics]:
        """Each batch comes from consecutive rollouts, anywhere among the random ones."""
        for _ in range(updates):
            yield self._align_on(replay, replay.stretch(self.tempal.rollouts))

    def train_round(self, replay: Rollouts, updates: int) -> Iterator[Metrics]:
        if (tempal := self.tempal) is not None and not tempal.frozen:
            latest = range(replay.stored)[-tempal.rollouts * self.run.steps_per_round :]
            for _ in range(tempal.updates_per_rollout):
                metrics = self._align_on(replay, latest)
                yield {f"tempal/{name}": value for name, value in metrics.items()}
        yield from super().train_round(replay, updates)

    def learn_without_rewards(self, data: Recording) -> Metrics:
        if (tempal := self.tempal) is None or tempal.frozen:
            return {}
        metrics = self._align_in_shares(data.pairs(count=tempal.pairs, window=tempal.window))
        return {f"tempal/{name}": value for name, value in metrics.items()}

    @recordable
    def align(self, pairs: Tensor) -> Metrics:
        """Take one step of E on [B, 2, C, H, W] bytes."""
        loss, metrics = self.align_loss(pairs)
        descend(self.tempal_optimizer, loss, max_norm=None)
        self.policy.embedder.version += 1
        return metrics

    @compilable
    def align_loss(self, pairs: Tensor) -> tuple[Tensor, Metrics]:
        return pair_loss(self.policy.embedder, pairs, self.tempal, self.autocast)

    @torch.no_grad()
    def see(self, frames: Tensor) -> Seen:
        """Embed each frame once. Every history of every epoch is cut from the result."""
        if self.tempal is None:
            return super().see(frames)
        with self.autocast():
            parts = map(to_unit_range, frames.split(self.config.batch_size))
            embeddings = [shares.in_shares(self.policy.embedder, part) for part in parts]
        return Seen(frames, torch.cat(embeddings))

    def other_inputs(self, seen: Seen, histories: Tensor) -> tuple[Tensor, ...]:
        if seen.embeddings is None:
            return ()
        return (seen.embeddings[histories[:, -self.tempal.history_length :]],)

    def _align_on(self, replay: Rollouts, steps: range) -> Metrics:
        return self._align_in_shares(self._pairs(replay, steps))

    def _align_in_shares(self, pairs: Tensor) -> Metrics:
        with shares.splitting(len(pairs)):
            return self.align(shares.own(pairs))

    def _pairs(self, replay: Rollouts, steps: range) -> Tensor:
        pairs = replay.pairs(steps, count=self.tempal.pairs, window=self.tempal.window)
        if (normalizer := self.policy.normalizer) is None or not pairs.is_floating_point():
            return pairs
        if not normalizer.count:  # pretraining comes before any rollout has been measured
            normalizer.measure(pairs.flatten(0, 1))
        return normalizer(pairs)


def pair_loss(
    embedder: Embedder, pairs: Tensor, config: TempAlConfig, autocast: Callable[[], torch.autocast]
) -> tuple[Tensor, Metrics]:
    """Eq. 1 of [B, 2, C, H, W] bytes, each frame shifted by itself, and scalars to log."""
    frames = pairs.flatten(0, 1).unsqueeze(1)
    if not frames.is_floating_point():  # states have nothing to shift
        frames = random_shift(frames, config.shift, "circular")
    with autocast():
        embeddings = embedder(to_unit_range(frames.squeeze(1)))
    losses, found = alignment_loss(embeddings.unflatten(0, (-1, 2)), temperature=config.temperature)
    logged = {"loss": losses.detach().mean(), "accuracy": found.float().mean()}
    return losses.mean(), logged | {"spread": spread(embeddings)}
