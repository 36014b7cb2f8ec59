"""What the learner asks of every agent."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn

from rl_repr.agents import policy
from rl_repr.compute.hardware import wants_bf16
from rl_repr.compute.mps import to_device
from rl_repr.config import AgentConfig, RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import Clips, Windows
from rl_repr.objectives.combined import Metrics, Objectives
from rl_repr.settings.schedules import value_at


class Recording(Protocol):
    """A dataset as an agent sees it in one update. Everything is on the agent's device."""

    def clips(self) -> Clips[Tensor]:
        """A batch of B clips, without bootstrap stacks."""

    def pairs(self, *, count: int, window: int) -> Tensor:
        """[count, 2, C, H, W] frames of one episode, 1 to `window` steps apart."""


class Agent(nn.Module, ABC):
    """An algorithm's networks, optimisers and updates.

    Checkpoints hold its `state_dict`, `updates`, and every optimiser and torch generator that is
    one of its attributes.

    Attributes:
        Config: The class of its settings, through which it declares what it needs.
        Policy: The class of `policy`, which collectors and the evaluator build too.
        config: Its settings. A scheduled one is a tensor here, which holds the current value, so
            that compiled updates, CUDA graphs and optimisers all follow it.
        objectives: The auxiliary losses. An agent that can train some replaces this empty set.
        bf16: Whether its wide layers run in bf16.
        updates: A counter, for agents that do something every so many updates.
        static_shapes: A learner that compiles or records steps sets this, to keep shapes few.
    """

    Config: ClassVar[type[AgentConfig]]
    Policy: ClassVar[type[policy.Policy]]

    updates = 0
    static_shapes = False

    def __init__(self, run: RunConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__()
        self.run, self.spec, self.device = run, spec, device
        self.bf16 = wants_bf16(run.precision, device)
        schedules = run.agent.schedules()
        tensors = {name: torch.tensor(one.start, device=device) for name, one in schedules.items()}
        self.config: Any = run.agent.model_copy(update=tensors)
        self.policy: Any = to_device(self.Policy(run, spec), device)
        self.objectives = Objectives({}, None, device)

    @abstractmethod
    def train_round(self, replay: Any, updates: int) -> Iterator[Metrics]:
        """Make a round's updates, and yield scalars to log after each. They stay on the device."""

    def pretrain(self, phase: str, replay: Any, updates: int) -> Iterator[Metrics]:
        """Like `train_round`, for some of the updates of a phase that its settings declare."""
        raise NotImplementedError(f"{type(self).__name__} has no `pretrain` for its {phase} phase.")

    def learn_without_rewards(self, data: Recording) -> Metrics:
        """In `rl-repr pretrain`, take a step on any loss of its own that needs no rewards."""
        return {}

    def normalized(self, clips: Clips[Tensor]) -> Clips[Tensor]:
        """The statistics follow the sampled steps, so they describe what replay holds."""
        if (normalizer := self.policy.normalizer) is None:
            return clips
        numbers = clips.frames if clips.vectors is None else clips.vectors
        normalizer.measure(numbers[:, self.run.env.frame_stack - 1])
        frames, vectors = self.policy.normalized(clips.frames, clips.vectors)
        bootstrap, later = self.policy.normalized(clips.bootstrap, clips.bootstrap_vectors)
        return replace(
            clips, frames=frames, vectors=vectors, bootstrap=bootstrap, bootstrap_vectors=later
        )

    def predict_frames(self, seen: Windows[Tensor], actions: Tensor) -> Tensor:
        """For an agent with a model: the [B, K, C, H, W] frames, in [0, 1], that it expects.

        Args:
            seen: The frames so far.
            actions: [B, K, ...] that follow them.
        """
        raise NotImplementedError(f"{type(self).__name__} has no model that predicts frames.")

    def follow_schedules(self, *, steps: int, updates: int, reset_at: int = 0) -> dict[str, Tensor]:
        """Set each scheduled setting for the coming round, and return their values."""
        now = partial(value_at, steps=steps, updates=updates, reset_at=reset_at)
        return {
            name: getattr(self.config, name).fill_(now(one))
            for name, one in self.run.agent.schedules().items()
        }

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """By their names in checkpoints: `critic_optimizer` is critic, and `optimizer` agent."""
        return {
            "agent" if name == "optimizer" else name.removesuffix("_optimizer"): value
            for name, value in vars(self).items()
            if isinstance(value, torch.optim.Optimizer)
        } | self.objectives.optimizers()

    def encoders(self) -> dict[str, nn.Module]:
        """The policy's encoders that have weights, by name. `init` copies and freezes these."""
        found = [self.policy.encoder, *(one.network for one in self.policy.branches().values())]
        return {
            name: module
            for name, module in self.policy.named_modules(prefix="policy")
            if module in found and list(module.parameters())
        }

    def freeze_encoders(self) -> dict[str, nn.Module]:
        """Take the `encoders` out of every optimiser, fix their statistics, and return them."""
        encoders = self.encoders()
        frozen = set(nn.ModuleList(encoders.values()).requires_grad_(False).eval().parameters())
        for optimizer in self.optimizers().values():
            for group in optimizer.param_groups:
                group["params"] = [one for one in group["params"] if one not in frozen]
        return encoders

    def reset_apart(self) -> list[nn.Module]:
        """Copies that get new weights of their own at a reset, instead of their original's."""
        return []

    def generators(self) -> dict[str, torch.Generator]:
        """Its random generators besides torch's global one."""
        return {name: one for name, one in vars(self).items() if isinstance(one, torch.Generator)}

    def autocast(self) -> torch.autocast:
        """For the wide layers only: outputs and losses need fp32 to tell close values apart."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)
