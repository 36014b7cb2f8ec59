"""What each kind of agent learns from in a round. A feed yields scalars to log, on the device."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from torch import Tensor

from rl_learner.batches import Replay, batches
from rl_repr.agents.base import OffPolicyAgent, OnPolicyAgent
from rl_repr.config import Config
from rl_repr.experience import Draw, Rollout

Metrics = Iterator[dict[str, Tensor]]
Upload = Callable[[np.ndarray], Tensor]


class Streams(Protocol):
    """What an on-policy learner needs from replay."""

    def rollout(self, steps: range, history: int, repeat_first: bool) -> Rollout[np.ndarray]: ...

    def pairs(self, steps: range, *, count: int, window: int) -> np.ndarray: ...

    def stretch(self, stored: int, *, length: int, stride: int) -> range: ...


class ReplayFeed:
    """Batches drawn from all of replay."""

    def __init__(
        self, config: Config, agent: OffPolicyAgent, replay: Replay, upload: Upload
    ) -> None:
        self._config, self._agent, self._replay, self._upload = config, agent, replay, upload
        self._unread: list[tuple[Draw, Tensor]] = []

    def train(self, *, steps: int, updates: int, version: int) -> Metrics:
        config = self._config
        self._replay.advance(config.stream_lengths(steps))
        for draw, clips in batches(
            self._replay,
            count=updates,
            size=config.agent.batch_size,
            beta=config.beta(steps),
            prefetch=config.replay.prefetch,
            before_draws=self._set_priorities,
        ):
            update = self._agent.update(clips.map(self._upload), self._upload(draw.weights))
            if config.replay.priority_exponent:
                self._unread.append((draw, update.priorities))
            yield update.metrics
        self._set_priorities()

    def _set_priorities(self) -> None:
        """Reading them waits for the device, so it is put off until a draw needs them."""
        for draw, priorities in self._unread:
            self._replay.update(draw, priorities.cpu().numpy())
        self._unread.clear()


class RolloutFeed:
    """The latest rollout, and before it pairs of frames for TempAl's encoder."""

    def __init__(
        self, config: Config, agent: OnPolicyAgent, streams: Streams, upload: Upload
    ) -> None:
        self._config, self._agent, self._streams, self._upload = config, agent, streams, upload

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
        yield from self._agent.learn(rollout.map(self._upload))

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
        metrics = self._agent.align(self._upload(pairs))
        return {f"{heading}/{name}": value for name, value in metrics.items()}
