"""Agents that learn from clips, drawn from all of replay after a warm-up."""

from abc import abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, ClassVar, NamedTuple, Protocol

import torch
from pydantic import Field
from torch import Tensor

from rl_repr.agents.base import Agent
from rl_repr.compute import shares
from rl_repr.config import AgentConfig, Phase, RunConfig, Sampling
from rl_repr.experience import Clips, ClipSpec
from rl_repr.objectives.combined import Metrics
from rl_repr.settings import Limit
from rl_repr.settings.schedules import Schedule, largest

_SHORT_WARMUP = 200


class OffPolicyConfig(AgentConfig):
    """The settings that every such agent has. Those under `replay` apply to it too."""

    sampling: ClassVar[Sampling] = "clips"

    updates_per_step: Annotated[float, Limit(1000)] = Field(
        1, gt=0, description="The learner makes this many updates for each step."
    )

    @property
    def horizon(self) -> int | Schedule:
        """The steps from a sampled stack to `Clips.bootstrap`: the n of an n-step return."""
        return 1

    def clip_spec(self, run: RunConfig) -> ClipSpec:
        repeat_first = run.env.padding == "repeat"
        return ClipSpec(run.env.frame_stack, run.future_frames, largest(self.horizon), repeat_first)

    def capacity_per_env(self, run: RunConfig) -> int:
        return -(-min(run.replay.capacity, max(run.steps, run.warmup_steps)) // run.envs)

    def capacity_settings(self, run: RunConfig) -> str:
        return "replay.capacity or --steps"

    def updates_in(self, run: RunConfig, steps: int) -> int:
        # Fractions of an update carry over, so the replay ratio is exact.
        return int(steps * Fraction(str(self.updates_per_step)))

    def phases(self, run: RunConfig) -> list[Phase]:
        return [Phase("warm-up", steps=run.replay.warmup_steps)]

    def steady_state(self, run: RunConfig) -> RunConfig:
        least = max(_SHORT_WARMUP, run.envs * run.clip_spec.steps)
        return run.with_settings("replay", warmup_steps=min(run.replay.warmup_steps, least))

    def check(self, run: RunConfig) -> None:
        warmup, capacity, span = run.replay.warmup_steps, run.replay.capacity, run.clip_spec.steps
        if warmup > capacity:
            raise ValueError(
                f"replay.warmup_steps ({warmup}) exceeds replay.capacity ({capacity}), so the "
                "warm-up would not fit. Lower replay.warmup_steps or raise replay.capacity."
            )
        if warmup < run.envs * span:
            raise ValueError(
                f"replay.warmup_steps ({warmup}) ends before {run.envs} environment(s) have the "
                f"{span} step(s) that a sample spans. Raise it to {run.envs * span} or more."
            )
        if run.steps_per_round > -(-capacity // run.envs):
            raise ValueError(
                f"One round (envs × steps_per_round = {run.round_size}) exceeds "
                f"replay.capacity ({capacity}). Lower steps_per_round or raise replay.capacity."
            )


class Update(NamedTuple):
    """The result of one update, left on the device.

    Attributes:
        priorities: [B] new priorities of the sampled steps.
        metrics: Scalars to log; `loss/total` should be among them.
    """

    priorities: Tensor
    metrics: Metrics


class Batches(Protocol):
    """Replay as such an agent sees it. Everything is on the agent's device."""

    def sample(self, count: int) -> Iterator[tuple[Clips[Tensor], Tensor]]:
        """That many batches of B clips, each with its [B] importance weights."""

    def set_priorities(self, priorities: Tensor) -> None:
        """Give the newest batch its [B] priorities."""


class OffPolicyAgent(Agent):
    """A subclass builds its networks and optimisers, and implements `update`."""

    Config = OffPolicyConfig

    @abstractmethod
    def update(self, clips: Clips[Tensor], weights: Tensor) -> Update:
        """Take one gradient step on B clips with [B] importance weights."""

    def train_round(self, replay: Batches, updates: int) -> Iterator[Metrics]:
        for clips, weights in replay.sample(updates):
            clips = self.normalized(clips)
            with shares.splitting(len(weights)):
                priorities, metrics = self.update(clips.map(shares.own), shares.own(weights))
                replay.set_priorities(shares.whole(priorities))
            yield metrics

    def n_step_return(
        self, clips: Clips[Tensor], *, reward_clip: float | None = None
    ) -> tuple[Tensor, Tensor]:
        """`discounted_return` over the current horizon, under the `discount` setting."""
        span = largest(self.run.agent.horizon)  # type: ignore[attr-defined]
        rewards = clips.rewards[:, :span]
        within = torch.arange(span, device=rewards.device) < self.config.horizon
        return discounted_return(
            rewards=rewards if reward_clip is None else rewards.clamp(-reward_clip, reward_clip),
            terminal=clips.terminal[:, :span],
            valid=clips.valid[:, :span] & within,
            discount=self.config.discount,
        )


def bootstrap_vector(clips: Clips[Tensor]) -> Tensor | None:
    """The [B, F·D] vectors that come with the bootstrap stacks, or None if there are none."""
    return None if clips.bootstrap_vectors is None else clips.bootstrap_vectors.flatten(1)


def discounted_return(
    *, rewards: Tensor, terminal: Tensor, valid: Tensor, discount: float
) -> tuple[Tensor, Tensor]:
    """Discounted rewards up to the horizon or the episode's end, whichever comes first.

    Args:
        rewards: [B, n].
        terminal: [B, n] bool. An episode that was only cut short has no terminal step.
        valid: [B, n] bool, False past the end of the episode.

    Returns:
        [B] returns, and the [B] factors of the bootstrap values.
    """
    discounts = discount ** torch.arange(rewards.shape[1], device=rewards.device)
    returns = (rewards * valid * discounts).sum(dim=1)
    continues = ~(terminal & valid).any(dim=1)
    return returns, continues * discount ** valid.sum(dim=1)
