"""The seams between an algorithm, the learner and the collectors."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn

from rl_repr.experience import Clips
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
            stacks: [N, F, C, H, W] uint8.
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
    def player(self, rng: np.random.Generator, *, training: bool) -> Player:
        """A player that draws all its randomness from `rng`."""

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
        bf16: Whether its convolutions run in bf16.
    """

    policy: Policy
    bf16: bool

    @abstractmethod
    def update(self, clips: Clips[Tensor], weights: Tensor) -> Update:
        """One gradient step on B clips with [B] importance weights."""
