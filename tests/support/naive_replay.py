"""Replay written the slow and obvious way, in lists, and random experience to feed it."""

from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import numpy as np

from rl_replay import ShardedReplay
from rl_repr.experience import Chunk, Clips

FRAME_SHAPE = (2, 1, 3)
BLACK = np.zeros(FRAME_SHAPE, np.uint8)


@dataclass
class Episode:
    """Step i acts on frame i and leads to frame i + 1."""

    frames: list
    after_reset: bool
    steps: list = field(default_factory=list)

    def frame(self, index):
        return self.frames[index] if 0 <= index < len(self.frames) else BLACK


class Stream:
    """One environment's whole history, of which nothing is ever forgotten.

    Args:
        ending: The chance that a step ends its episode: by the game's rules, a cut or a lost life.
    """

    def __init__(self, env_id, rng, ending=0.2):
        self.env_id, self._rng, self._ending = env_id, rng, ending
        self._history = []  # (episode, age) of each step
        self._episode = Episode([self._new_frame()], after_reset=True)

    def __len__(self):
        return len(self._history)

    def play(self, count, version=0):
        """Take `count` more steps, and return them as a collector would."""
        first_step = len(self)
        for _ in range(count):
            self._step(version)
        played = self._history[first_step:]

        def column(name):
            return np.array([episode.steps[age][name] for episode, age in played])

        return Chunk(
            env_id=self.env_id,
            first_step=first_step,
            version=version,
            frames=np.stack([episode.frames[age + 1] for episode, age in played]),
            openings={
                index: episode.frames[0]
                for index, (episode, age) in enumerate(played)
                if age == 0 and episode.after_reset
            },
            actions=column("actions"),
            rewards=column("rewards"),
            terminal=column("terminal"),
            ages=np.array([age for _, age in played], np.int32),
            extras={"logits": column("logits")},
        )

    def place(self, step):
        """The step's episode, and its index there."""
        return self._history[step]

    def clip(self, step, spec):
        """The clip around one step, without a batch dimension."""
        episode, age = self._history[step]
        steps = episode.steps[age : age + spec.steps]
        missing = spec.steps - len(steps)
        landing = age + min(spec.horizon, len(steps))

        def frames(oldest, newest):
            indices = np.arange(oldest, newest + 1).clip(0 if spec.repeat_first else None)
            return np.stack([episode.frame(index) for index in indices])

        def column(name):
            values = [step[name] for step in steps]
            return np.array(values + [np.zeros_like(values[0])] * missing)

        return Clips(
            frames=frames(age - spec.history + 1, age + spec.future),
            bootstrap=frames(landing - spec.history + 1, landing),
            actions=column("actions"),
            rewards=column("rewards"),
            terminal=column("terminal"),
            valid=np.array([True] * len(steps) + [False] * missing),
        )

    def _step(self, version):
        rng, episode = self._rng, self._episode
        ending = rng.choice(["over", "cut", "life"]) if rng.random() < self._ending else None
        self._history.append((episode, len(episode.steps)))
        episode.frames.append(self._new_frame())
        episode.steps.append(
            {
                "actions": rng.integers(1, 18),
                "rewards": np.float32(rng.normal()),
                "terminal": np.bool_(ending in ("over", "life")),
                "versions": np.int32(version),
                "logits": rng.normal(size=2).astype(np.float32),
            }
        )
        if ending == "life":  # the game goes on from the same frame
            self._episode = Episode([episode.frames[-1]], after_reset=False)
        elif ending:
            self._episode = Episode([self._new_frame()], after_reset=True)

    def _new_frame(self):
        return self._rng.integers(1, 256, FRAME_SHAPE, np.uint8)


def naive_clips(streams, envs, steps, spec):
    """What `Shard.fetch` should return."""
    first, *others = (streams[env].clip(step, spec) for env, step in zip(envs, steps, strict=True))
    return first.map(lambda *rows: np.stack(rows), *others)


class NaiveIndex:
    """Prioritised replay as Schaul et al. 2016 state it, by a scan of every step."""

    def __init__(self, *, capacity, clip_steps, exponent, rng):
        self._capacity, self._clip_steps = capacity, clip_steps
        self._exponent, self._rng = exponent, rng
        self._highest = 1.0
        self.priorities = {}  # by (environment, step)

    def advance(self, lengths):
        self.priorities = {
            (env, step): self.priorities.get((env, step), self._highest)
            for env, length in enumerate(lengths)
            for step in range(max(length - self._capacity, 0), length - self._clip_steps + 1)
        }

    def update(self, draw, priorities):
        for env, step, priority in zip(draw.envs, draw.steps, priorities.tolist(), strict=True):
            if (env, step) in self.priorities and np.isfinite(priority):
                self.priorities[env, step] = priority
                self._highest = max(self._highest, priority)

    def draw(self, count, beta):
        """Environments, steps and weights. Steps lie in ring order, so equal seeds draw alike."""
        keys = sorted(self.priorities, key=lambda key: (key[0], key[1] % self._capacity))
        chances = np.array([self.priorities[key] ** self._exponent for key in keys])
        chances /= chances.sum()
        points = (np.arange(count) + self._rng.random(count)) / count
        picks = [int((chances.cumsum() <= point).sum()) for point in points]
        weights = (len(keys) * chances[picks]) ** -beta
        envs, steps = zip(*(keys[pick] for pick in picks), strict=True)
        return envs, steps, weights / weights.max()


def connect(index, shards):
    """A `ShardedReplay` over shards in this process, given by their environments."""

    return ShardedReplay(index, calls(shards))


def calls(shards):
    def call(shard, method, *args):
        return SimpleNamespace(result=partial(getattr(shard, method), *args))

    return {ids: partial(call, shard) for ids, shard in shards.items()}


def assert_same_clips(actual, expected):
    actual.map(partial(np.testing.assert_array_equal, strict=True), expected)
