"""Agents that learn from their latest rollout. A rollout is one round of every environment."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from torch import Tensor

from rl_repr.agents.base import Agent
from rl_repr.config import AgentConfig, ObjectiveConfig, RunConfig
from rl_repr.experience import ClipSpec, Rollout, Windows, WindowSpec
from rl_repr.objectives.combined import Metrics


class OnPolicyConfig(AgentConfig):
    """What every such agent declares."""

    sampling = "rollouts"

    @abstractmethod
    def updates_per_rollout(self, run: RunConfig) -> int:
        """How many updates `learn` makes. Metrics and schedules count by this."""

    def clip_spec(self, run: RunConfig) -> ClipSpec:
        return ClipSpec(run.env.frame_stack, run.future_frames, 1, run.env.padding == "repeat")

    def capacity_per_env(self, run: RunConfig) -> int:
        return max(run.steps_per_round, -(-min(run.warmup_steps, run.steps) // run.envs))

    def capacity_settings(self, run: RunConfig) -> str:
        return "steps_per_round"

    def updates_in(self, run: RunConfig, steps: int) -> int:
        # A rollout that the budget cuts short teaches nothing.
        return steps // run.round_size * self.updates_per_rollout(run)

    def refusal(self, run: RunConfig, objective: ObjectiveConfig) -> str | None:
        if objective.future_frames > run.steps_per_round:
            return "it looks further ahead than a rollout. Raise steps_per_round."
        return None

    def unused_in(self, run: RunConfig) -> dict[str, str]:
        return {"replay": "this agent learns from its latest rollout"}


class Rollouts(Protocol):
    """Replay as such an agent sees it. A `steps` is the same range of every environment's steps.

    Attributes:
        stored: The steps that each environment has taken.
    """

    stored: int

    def latest(self) -> Rollout[Tensor]:
        """The newest round."""

    def recent(self, steps: int) -> Rollout[Tensor]:
        """Each environment's last `steps` steps, whichever weights played them."""

    def windows(self, spec: WindowSpec) -> Windows[Tensor]:
        """A batch of windows from all the stored steps."""

    def pairs(self, steps: range, *, count: int, window: int) -> Tensor:
        """[count, 2, C, H, W] bytes: two frames of one episode, 1 to `window` steps apart."""

    def stretch(self, rollouts: int) -> range:
        """The steps of that many consecutive rollouts, at a random place among those stored."""


class OnPolicyAgent(Agent):
    """A subclass builds its networks and optimisers, and implements `learn`."""

    Config = OnPolicyConfig

    @abstractmethod
    def learn(self, rollout: Rollout[Tensor]) -> Iterator[Metrics]:
        """Make all the rollout's updates, and yield scalars to log. They stay on the device."""

    def train_round(self, replay: Rollouts, updates: int) -> Iterator[Metrics]:
        rollout, normalizer = replay.latest(), self.policy.normalizer
        if normalizer is None:
            yield from self.learn(rollout)
            return
        numbers = (rollout.frames if rollout.vectors is None else rollout.vectors)[1:]
        # Learning sees the steps as acting did, so the statistics move afterwards. A new policy
        # has none to keep, and hardly looks at its inputs yet.
        if new := not normalizer.count:
            normalizer.measure(numbers)
        frames, vectors = self.policy.normalized(rollout.frames, rollout.vectors)
        yield from self.learn(replace(rollout, frames=frames, vectors=vectors))
        if not new:
            normalizer.measure(numbers)
