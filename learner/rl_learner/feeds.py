"""Replay as an agent sees it in one round: clips, windows or rollouts, on its device."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from torch import Tensor

from rl_repr.config import RunConfig
from rl_repr.experience import Clips, Draw, Rollout, Windows, WindowSpec
from rl_repr.settings.schedules import value_at


@dataclass
class Feed:
    """It shows only the run's first `steps` steps, whatever else the shards hold by now.

    Attributes:
        replay: A `ShardedReplay` for clips, a `DatasetBuffer`, or else `WindowedStreams`.
        updates: The learner's updates when the round begins.
        version: A rollout must have been played by these weights, to within `lag`.
        reset_at: The updates that came before the latest reset.
    """

    config: RunConfig
    replay: Any
    upload: Callable[[np.ndarray], Tensor]
    steps: int
    updates: int
    version: int
    reset_at: int = 0


@dataclass
class ClipFeed(Feed):
    """The `Batches` of an off-policy agent."""

    _unread: list[tuple[Draw, Tensor]] = field(default_factory=list)

    def sample(self, count: int) -> Iterator[tuple[Clips[Tensor], Tensor]]:
        """With `replay.prefetch` 0, each batch is drawn after the one before has been used.

        Otherwise batches are drawn in blocks, and one block travels while another is in use.
        Either way, the order of draws and priority updates never depends on timing.
        """
        config, replay, prefetch = self.config, self.replay, self.config.replay.prefetch
        size, beta = config.agent.batch_size, config.beta(self.steps)
        now = {"steps": self.steps, "updates": self.updates, "reset_at": self.reset_at}
        horizon = value_at(config.agent.horizon, **now)  # type: ignore[attr-defined]
        replay.advance(config.stream_lengths(self.steps))
        requests: list[tuple[list[Draw], Any]] = []
        while count or requests:
            while count and len(requests) < (2 if prefetch else 1):
                self._read_priorities()
                draws = [replay.draw(size, beta) for _ in range(min(prefetch or 1, count))]
                requests.append((draws, replay.fetch(draws, horizon)))
                count -= len(draws)
            draws, wait = requests.pop(0)
            for self._draw, clips in zip(draws, wait(), strict=True):
                yield clips.split().map(self.upload), self.upload(self._draw.weights)
        self._read_priorities()

    def set_priorities(self, priorities: Tensor) -> None:
        """Reading them waits for the device, so that is put off until a draw needs them."""
        if self.config.replay.priority_exponent:
            self._unread.append((self._draw, priorities.detach()))

    def _read_priorities(self) -> None:
        for draw, priorities in self._unread:
            self.replay.update(draw, priorities.cpu().numpy())
        self._unread.clear()


class WindowFeed(Feed):
    """The `WindowSource` of an agent that learns a model."""

    def windows(self, spec: WindowSpec) -> Windows[Tensor]:
        lengths, capacity = self.config.stream_lengths(self.steps), self.config.capacity_per_env
        windows, self._places = self.replay.windows(spec, lengths, capacity)
        return windows.map(self.upload)

    def revise(self, extras: Mapping[str, Tensor]) -> None:
        self.replay.revise(self._places, {name: x.cpu().numpy() for name, x in extras.items()})


class RolloutFeed(WindowFeed):
    """The `Rollouts` of an on-policy agent."""

    @property
    def stored(self) -> int:
        return self.steps // self.config.envs

    def latest(self) -> Rollout[Tensor]:
        config, clip = self.config, self.config.clip_spec
        steps = range(self.stored - config.steps_per_round, self.stored)
        rollout = self.replay.rollout(steps, clip.history, clip.repeat_first)
        if (oldest := rollout.versions.min()) < self.version - config.lag:
            raise RuntimeError(
                f"A rollout was played by version {oldest} of the weights, which is more than "
                f"lag ({config.lag}) behind the learner's {self.version}."
            )
        return rollout.map(self.upload)

    def recent(self, steps: int) -> Rollout[Tensor]:
        clip, chosen = (
            self.config.clip_spec,
            range(self.stored)[-min(steps, self.config.capacity_per_env) :],
        )
        return self.replay.rollout(chosen, clip.history, clip.repeat_first).map(self.upload)

    def pairs(self, steps: range, *, count: int, window: int) -> Tensor:
        return self.upload(self.replay.pairs(steps, count=count, window=window))

    def stretch(self, rollouts: int) -> range:
        stride = self.config.steps_per_round
        return self.replay.stretch(self.stored, length=rollouts * stride, stride=stride)


class DatasetFeed(Feed):
    """The `Recording` that pretraining learns from."""

    def next_updates(self, count: int) -> Iterator[Self]:
        for update in range(self.updates, self.updates + count):
            self.replay.advance(update)
            yield self

    def clips(self) -> Clips[Tensor]:
        return self.replay.clips().split().map(self.upload)

    def pairs(self, *, count: int, window: int) -> Tensor:
        return self.upload(self.replay.pairs(count=count, window=window))


FEEDS = {"clips": ClipFeed, "windows": WindowFeed, "rollouts": RolloutFeed}
