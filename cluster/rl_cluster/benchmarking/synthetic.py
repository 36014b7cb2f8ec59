"""A replay in this process, filled with random steps, and a learner that trains on one."""

from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import numpy as np

from rl_cluster.driver.learner_setup import make_replay
from rl_learner.learner import Learner, Trained
from rl_replay import Shard, ShardedReplay
from rl_repr.agents.policy import Exploration, Player
from rl_repr.agents.registry import build_policy
from rl_repr.compute.choices import Device
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import Chunk

CHUNK_STEPS = 128
_STORED_STEPS = 4096


class SyntheticReplay:
    """One shard, whose every chunk is an episode of noise.

    Attributes:
        replay: The object through which a learner reads the shard.
        steps: The steps stored so far, over all environments.
    """

    def __init__(self, config: RunConfig, spec: EnvSpec) -> None:
        self._envs, self.steps = range(config.envs), 0
        self._shard = Shard(
            self._envs,
            ring=config.ring_per_env,
            clip=config.clip_spec,
            frame_shape=spec.stored_shape,
            frame_dtype=spec.frame_dtype,
        )
        self.replay = make_replay(config, {self._envs: self._call})
        self.chunk = _episode(config, spec, min(CHUNK_STEPS, config.ring_per_env))
        while self.steps < config.ring_per_env * config.envs:
            self.insert()

    def insert(self) -> None:
        """Store one chunk for each environment, and make its steps drawable."""
        first, count = self.steps // len(self._envs), len(self.chunk.actions)
        self._shard.insert(replace(self.chunk, env_id=env, first_step=first) for env in self._envs)
        self.steps += count * len(self._envs)
        if isinstance(self.replay, ShardedReplay):
            self.replay.advance(np.full(len(self._envs), first + count))

    def _call(self, method: str, *args: Any) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_result(getattr(self._shard, method)(*args))
        return done


class SyntheticTraining:
    """Each call of `train` makes `updates` updates, among which are all the agent's kinds."""

    def __init__(
        self, config: RunConfig, spec: EnvSpec, device: Device, threads: int | None
    ) -> None:
        capacity = max(_STORED_STEPS, config.round_size, 2 * config.envs * config.clip_spec.steps)
        config = config.agent.steady_state(config)
        config = config.with_settings("replay", capacity=capacity, warmup_steps=1)
        self._in_a_round = max(config.updates_by(config.warmup_steps + config.round_size), 1)
        self._rounds = 1 + self._in_a_round % 2  # an agent may do more at every other update
        if config.agent.sampling == "windows":  # a round may hold a hundred, of many seconds each
            self._in_a_round = self._rounds = 1
        self.updates = self._rounds * self._in_a_round
        self._store = store = SyntheticReplay(config, spec)
        # As beside one collector, which is how the papers' off-policy recipes run.
        options: dict[str, Any] = {"device": device, "threads": threads, "lends": config.envs == 1}
        self.learner = Learner(config, spec, lambda: store.replay, **options)

    def train(self) -> list[Trained]:
        round_ = self._store.steps, self._in_a_round
        return [self.learner.train(*round_)[1] for _ in range(self._rounds)]

    def pretrain(self, phase: str) -> None:
        """Make one update of a phase."""
        self.learner.pretrain(phase, self._store.steps, 1)


def _episode(config: RunConfig, spec: EnvSpec, steps: int) -> Chunk:
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(steps + 1, *spec.stored_shape)).astype(spec.frame_dtype)
    player = Player(build_policy(config, spec), steps, Exploration(rng, training=True))
    stacks = frames[:-1, None].repeat(config.env.frame_stack, axis=1)
    actions, extras = player.act(stacks, np.ones(steps, bool))
    return Chunk(
        env_id=0,
        first_step=0,
        version=2**31 - 1,  # so that no rollout is stale
        frames=frames[1:],
        openings={0: frames[0]},
        actions=actions,
        rewards=rng.random(steps, np.float32),
        terminal=np.arange(steps) == steps - 1,
        ages=np.arange(steps, dtype=np.int32),
        extras=extras,
    )
