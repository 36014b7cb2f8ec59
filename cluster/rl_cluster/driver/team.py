"""A run's roles: starting them, replacing one, and ending them all."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from rl_actors import Collector, Evaluator
from rl_cluster.driver.precision import PinnedLearner
from rl_cluster.driver.renderer import RenderingCollector, RenderingEvaluator, sees_rendered_pixels
from rl_cluster.placement.plan import Plan
from rl_cluster.runtimes.base import Runtime, Worker
from rl_learner import Learner
from rl_replay import PriorityIndex, Shard, ShardedReplay, Streams
from rl_repr.compute.choices import Precision
from rl_repr.compute.seeding import stream
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec


class Team:
    """The workers of one run. Collectors and shards are keyed by their environments.

    Args:
        steps: Those taken before this team, where its collectors begin.
        precision: The learner's, in place of the setting.
        renderer: The actors'. Set the attribute once they have chosen one, for their replacements.
    """

    def __init__(
        self,
        runtime: Runtime,
        config: RunConfig,
        spec: EnvSpec,
        plan: Plan,
        steps: int = 0,
        precision: Precision | None = None,
        renderer: str | None = None,
    ) -> None:
        self._runtime, self._config, self.spec = runtime, config, spec
        self.renderer = renderer
        self._groups = {config.envs_of(ids): ids for ids in plan.collector_groups}
        layout = {"frame_shape": spec.frame_shape, "frame_dtype": spec.frame_dtype}
        self.shards = {
            env_ids: runtime.spawn(
                f"shard {index}",
                Shard,
                env_ids,
                ring=config.ring_per_env,
                clip=config.clip_spec,
                **layout,
            )
            for index, env_ids in enumerate(plan.shard_envs)
        }
        hardware = {"device": plan.placement.device, "threads": plan.placement.threads}
        replay = partial(make_replay, config, {ids: one.call for ids, one in self.shards.items()})
        kind, pin = (Learner, []) if precision is None else (PinnedLearner, [precision])
        self.learner = runtime.spawn("learner", kind, *pin, config, spec, replay, **hardware)
        self.collectors = {
            env_ids: self._spawn_actor(f"collector {index}", Collector, ids, steps)
            for index, (env_ids, ids) in enumerate(self._groups.items())
        }
        self.evaluator = self._spawn_actor("evaluator", Evaluator)

    def _spawn_actor(self, name: str, kind: type, *args: Any) -> Worker:
        args = (self._config, self.spec, *args)
        if not sees_rendered_pixels(self._config):
            return self._runtime.spawn(name, kind, *args)
        kind = RenderingCollector if kind is Collector else RenderingEvaluator
        return self._runtime.spawn(name, kind, self.renderer, *args)

    @property
    def workers(self) -> list[Worker]:
        return [self.learner, self.evaluator, *self.collectors.values(), *self.shards.values()]

    def describe(self, worker: Worker) -> dict[str, Any]:
        """Its process and, if it computes, its device and threads. Waits for it to start."""
        process = worker.process().result()
        return (
            process
            if worker in self.shards.values()
            else worker.call("hardware").result() | process
        )

    def envs_of(self, shard: Worker) -> range | None:
        """None for any other role."""
        return next((ids for ids, one in self.shards.items() if one is shard), None)

    def replace_collector(self, env_ids: range, steps: int) -> Worker:
        """A new one, with new games, that goes on after the run's first `steps` steps."""
        old, groups = self.collectors[env_ids], self._groups[env_ids]
        old.kill()
        self.collectors[env_ids] = self._spawn_actor(old.name, Collector, groups, steps)
        return self.collectors[env_ids]

    def replace_evaluator(self) -> Worker:
        self.evaluator.kill()
        self.evaluator = self._spawn_actor("evaluator", Evaluator)
        return self.evaluator

    def close(self) -> None:
        """Close every environment."""
        for call in [actor.call("close") for actor in (*self.collectors.values(), self.evaluator)]:
            call.result()

    def kill(self) -> None:
        for worker in self.workers:
            worker.kill()


def make_replay(
    config: RunConfig, calls: Mapping[range, Callable[..., Any]]
) -> ShardedReplay | Streams:
    """What the learner reads from, given each shard's `call` by its environments."""
    if config.agent.sampling == "rollouts":
        return Streams(calls, stream(config.seed, "pairs"))
    index = PriorityIndex(
        envs=config.envs,
        capacity=config.capacity_per_env,
        clip_steps=config.clip_spec.steps,
        exponent=config.replay.priority_exponent,
        rng=stream(config.seed, "replay"),
    )
    return ShardedReplay(index, calls)
