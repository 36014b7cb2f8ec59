"""The seams between an algorithm, the learner and the collectors."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rl_repr.experience import Clips, Rollout
from rl_repr.hardware import Precision, wants_bf16
from rl_repr.weights import Weights


class Decision(NamedTuple):
    """[N, ...] actions for a group, and [N, ...] arrays to store beside them."""

    actions: np.ndarray
    extras: dict[str, np.ndarray]


class Player(Protocol):
    """A policy at play in one group, with that group's random streams and caches."""

    def act(self, stacks: np.ndarray, run_step: int) -> Decision:
        """Choose one action for each environment.

        Args:
            stacks: [N, L, ...] frames, where L is `Config.frames_seen`.
            run_step: Steps taken so far over all environments, for schedules.
        """


class Policy(nn.Module, ABC):
    """The part of an agent that acts. Only its weights are broadcast."""

    version: int | None = None

    def load(self, weights: Weights) -> None:
        """Take on published weights, unless this version is already loaded. For CPU policies."""
        if weights.version != self.version:
            for name, tensor in self.state_dict().items():
                np.copyto(tensor.numpy(), weights.arrays[name])
            self.version = weights.version

    @abstractmethod
    def player(self, rng: np.random.Generator, *, training: bool, greedy: bool = False) -> Player:
        """A player that draws all its randomness from `rng`.

        Args:
            greedy: Outside training, always take the best or likeliest action.
        """

    @abstractmethod
    def outputs(self, latent: Tensor | None, history: Tensor | None) -> dict[str, Tensor]:
        """The greedy [B, ...] `action`, and what it was chosen by, as tensor operations alone.

        Args:
            latent: [B, d, h, w] from `encoder`, if the policy has one.
            history: [B, N, D] from `embedder`, if the policy has one.
        """

    @abstractmethod
    def evaluation_settings(self) -> dict[str, float | bool]:
        """How this policy plays in evaluation, to be stated with its scores."""


class Update(NamedTuple):
    """The result of one update, left on the device.

    Attributes:
        priorities: [B] new priorities of the sampled steps.
        metrics: Scalars to log; `loss/total` is always among them.
    """

    priorities: Tensor
    metrics: dict[str, Tensor]


class Agent(nn.Module, ABC):
    """Owns an algorithm's networks and optimisers.

    Attributes:
        bf16: Whether its wide layers run in bf16.
        updates: Counted by agents that do something every so many.
        static_shapes: Set by a learner that compiles or records steps, to keep their shapes few.
    """

    policy: Policy
    updates = 0
    static_shapes = False

    def __init__(self, precision: Precision, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.bf16 = wants_bf16(precision, device)

    @abstractmethod
    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """Every optimiser, by a name that checkpoints keep."""

    def generators(self) -> dict[str, torch.Generator]:
        """Random generators besides torch's global one."""
        return {}

    def autocast(self) -> torch.autocast:
        """For the wide layers only: outputs and losses need fp32 to tell close values apart."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)


class OffPolicyAgent(Agent, ABC):
    """Learns from clips drawn from all of replay."""

    @abstractmethod
    def update(self, clips: Clips[Tensor], weights: Tensor) -> Update:
        """One gradient step on B clips with [B] importance weights."""


class OnPolicyAgent(Agent, ABC):
    """Learns from the latest rollout."""

    @abstractmethod
    def learn(self, rollout: Rollout[Tensor]) -> Iterator[dict[str, Tensor]]:
        """Make all the rollout's updates, and yield scalars to log, left on the device."""

    @abstractmethod
    def align(self, pairs: Tensor) -> dict[str, Tensor]:
        """One step of TempAl's encoder on [B, 2, C, H, W] bytes; returns scalars to log."""
