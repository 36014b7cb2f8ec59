"""What each kind of agent learns from in a round. A feed yields scalars to log, on the device."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rl_learner.batches import Replay, batches
from rl_repr.agents.base import OffPolicyAgent, OnPolicyAgent
from rl_repr.config import Config
from rl_repr.experience import Rollout

Metrics = Iterator[dict[str, Tensor]]


class Streams(Protocol):
    """What an on-policy learner needs from replay."""

    def rollout(self, steps: range, history: int, repeat_first: bool) -> Rollout[np.ndarray]: ...

    def pairs(self, steps: range, *, count: int, window: int) -> np.ndarray: ...

    def stretch(self, stored: int, *, length: int, stride: int) -> range: ...


class _Feed:
    def __init__(self, config: Config, device: torch.device) -> None:
        self._config = config
        self._device = device

    def _to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device, non_blocking=True)


class ReplayFeed(_Feed):
    """Batches drawn from all of replay."""

    def __init__(self, config: Config, agent: OffPolicyAgent, replay: Replay) -> None:
        super().__init__(config, agent.device)
        self._agent = agent
        self._replay = replay

    def train(self, *, steps: int, updates: int, version: int) -> Metrics:
        config = self._config
        self._replay.advance(config.stream_lengths(steps))
        for draw, clips in batches(
            self._replay,
            count=updates,
            size=config.agent.batch_size,
            beta=config.beta(steps),
            prefetch=config.replay.prefetch,
        ):
            update = self._agent.update(clips.map(self._to_device), self._to_device(draw.weights))
            if config.replay.priority_exponent:
                self._replay.update(draw, update.priorities.cpu().numpy())
            yield update.metrics


class RolloutFeed(_Feed):
    """The latest rollout, and before it pairs of frames for TempAl's encoder."""

    def __init__(self, config: Config, agent: OnPolicyAgent, streams: Streams) -> None:
        super().__init__(config, agent.device)
        self._agent = agent
        self._streams = streams

    def train(self, *, steps: int, updates: int, version: int) -> Metrics:
        config, tempal = self._config, self._config.history
        stored, length = steps // config.envs, config.steps_per_round
        clip = config.clip_spec
        rollout = self._streams.rollout(
            range(stored - length, stored), clip.history, clip.repeat_first
        )
        if (oldest := rollout.versions.min()) < version - config.lag:
            raise RuntimeError(
                f"A rollout was played by version {oldest} of the weights, which is more than "
                f"lag ({config.lag}) behind the learner's {version}."
            )
        if tempal is not None and not tempal.frozen:
            latest = range(max(stored - tempal.rollouts * length, 0), stored)
            for _ in range(tempal.updates_per_rollout):
                yield self._align(latest, "tempal")
        yield from self._agent.learn(rollout.map(self._to_device))

    def pretrain(self, *, steps: int, updates: int) -> Metrics:
        """Each batch comes from consecutive rollouts, anywhere in the first `steps` steps."""
        config, stride = self._config, self._config.steps_per_round
        assert config.history is not None
        length = config.history.rollouts * stride
        for _ in range(updates):
            stretch = self._streams.stretch(steps // config.envs, length=length, stride=stride)
            yield self._align(stretch, "pretraining")

    def _align(self, steps: range, heading: str) -> dict[str, Tensor]:
        tempal = self._config.history
        assert tempal is not None
        pairs = self._streams.pairs(steps, count=tempal.pairs, window=tempal.window)
        metrics = self._agent.align(self._to_device(pairs))
        return {f"{heading}/{name}": value for name, value in metrics.items()}
