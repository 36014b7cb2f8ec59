"""The one owner of a run's workers. It starts them, describes them and replaces them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from rl_actors import Collector, Evaluator
from rl_cluster.driver.learner_setup import make_learner, make_replay
from rl_cluster.driver.provenance import Provenance, changed_code, code_of
from rl_cluster.driver.recorder import Recorder
from rl_cluster.faults.errors import Fault
from rl_cluster.faults.supervision import Supervisor
from rl_cluster.placement.plan import Plan
from rl_cluster.runtimes.base import Runtime, Worker
from rl_replay import Shard
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec, rendering
from rl_repr.runs.checkpoint import Checkpoint, load_newest_whole
from rl_repr.runs.summary import Role
from rl_repr.user_code import changed_files


class Workers:
    """A learner, an evaluator, collectors and shards. The last two are keyed by environment ids.

    A collector or the evaluator holds no state of the run's, so it is replaced alone. When the
    learner or a shard fails, all are replaced and the run rolls back to its newest checkpoint.

    Args:
        recorder: Records the workers and their faults. Without one, no worker is ever replaced.
        supervisor: Decides which faults the run survives.
        provenance: Holds every worker to the run's code, precision and renderer.
    """

    evaluator: Worker

    def __init__(
        self,
        runtime: Runtime,
        config: RunConfig,
        spec: EnvSpec,
        plan: Plan,
        recorder: Recorder | None = None,
        supervisor: Supervisor | None = None,
        provenance: Provenance | None = None,
    ) -> None:
        self._runtime, self._config, self.spec, self._plan = runtime, config, spec, plan
        self._recorder, self._supervisor = recorder, supervisor or Supervisor()
        self._provenance = provenance or Provenance({})
        self._groups = {config.envs_of(ids): ids for ids in plan.collector_groups}
        self._spawn_all()

    def __iter__(self) -> Iterator[Worker]:
        yield from (self.learner, self.evaluator, *self.collectors.values(), *self.shards.values())

    def wait_until_started(self) -> None:
        """Wait for every worker. The first workers' precision and renderer become the run's."""
        roles = self.describe(*self)
        renderers = {role.renderer for role in roles.values() if role.renderer}
        if len(renderers) > 1:
            if self._recorder:
                self._recorder.display.say(
                    f"The nodes render with {' and '.join(sorted(renderers))}, whose pixels "
                    f"differ, so all will use {rendering.SOFTWARE}."
                )
            self._provenance.renderer = rendering.SOFTWARE
            self._kill_all()
            self._spawn_all()
            self.wait_until_started()
        else:
            self._provenance.precision = roles["learner"].precision
            self._provenance.renderer = min(renderers, default=None)

    def describe(self, *workers: Worker) -> dict[str, Role]:
        """Ask some workers for their process and hardware, and record the answers."""
        roles, env_ids = {}, {shard.name: ids for ids, shard in self.shards.items()}
        for worker in workers:
            process = worker.process().result()
            hardware = {} if worker.name in env_ids else worker.call("hardware").result()
            roles[worker.name] = Role(**hardware, **process)
        if self._recorder:
            self._recorder.add_workers(workers, roles, env_ids)
        return roles

    def replace_collector(self, fault: Fault, env_ids: range, steps: int) -> None:
        """Start another, with new episodes, that goes on after the run's first `steps` steps."""
        old, groups = self.collectors[env_ids], self._groups[env_ids]
        self.collectors[env_ids] = self._replace(fault, old, Collector, groups, steps)

    def replace_evaluator(self, fault: Fault) -> None:
        self.evaluator = self._replace(fault, self.evaluator, Evaluator)

    def roll_back(self, fault: Fault) -> Checkpoint | None:
        """Replace every worker, and return the checkpoint that the new ones must restore."""
        recorder = self._raise_if_fatal(fault)
        self._kill_all()
        saved = load_newest_whole(recorder.directory.checkpoints, recorder.display.warn)
        recorder.add_rollback(fault, saved)
        self._spawn_all()
        return saved

    def close(self) -> None:
        """Close every environment."""
        for call in [actor.call("close") for actor in (*self.collectors.values(), self.evaluator)]:
            call.result()

    def _spawn_all(self) -> None:
        config, spec, spawn = self._config, self.spec, self._runtime.spawn
        layout = {"frame_shape": spec.stored_shape, "frame_dtype": spec.frame_dtype}
        layout |= {"ring": config.ring_per_env, "clip": config.clip_spec}
        self.shards = {
            env_ids: spawn(f"shard {index}", Shard, env_ids, **layout)
            for index, env_ids in enumerate(self._plan.shard_envs)
        }
        replay = partial(make_replay, config, {ids: one.call for ids, one in self.shards.items()})
        # By keyword, since a cluster's runtime replaces the device with the one it reserved.
        hardware = {"device": self._plan.placement.device, "threads": self._plan.placement.threads}
        precision = self._provenance.precision
        self.learner = spawn("learner", make_learner, config, spec, replay, precision, **hardware)
        steps = self._recorder.position.steps if self._recorder else 0
        self.collectors = {
            env_ids: self._spawn_actor(f"collector {index}", Collector, groups, steps)
            for index, (env_ids, groups) in enumerate(self._groups.items())
        }
        self.evaluator = self._spawn_actor("evaluator", Evaluator)

    def _spawn_actor(self, name: str, kind: type, *args: Any) -> Worker:
        renderer = self._provenance.renderer
        return self._runtime.spawn(name, kind, self._config, self.spec, *args, renderer=renderer)

    def _kill_all(self) -> None:
        for worker in self:
            worker.kill()

    def _replace(self, fault: Fault, worker: Worker, kind: type, *args: Any) -> Worker:
        while True:
            self._raise_if_fatal(fault).add_replacement(fault)
            worker.kill()
            worker = self._spawn_actor(worker.name, kind, *args)
            try:
                self.describe(worker)
                return worker
            except Fault as again:
                fault = again

    def _raise_if_fatal(self, fault: Fault) -> Recorder:
        """Raise unless the run may recover from this fault. Returns the recorder, to note it."""
        if (recorder := self._recorder) is None:
            raise fault
        self._supervisor.reached(recorder.position.steps, recorder.position.pretrained)
        self._supervisor.allow(fault)
        # On a private Ray, a new worker would import the user's files as they are now.
        private_ray = not self._plan.placement.inline and self._plan.placement.address is None
        if private_ray and (changed := changed_files(self._provenance.code, code_of(self._config))):
            raise changed_code(recorder.directory.path, changed)
        return recorder
