"""The one owner of a run's workers. It starts them, describes them and replaces them."""

from collections.abc import Iterator
from typing import Any

from rl_actors import Collector, Evaluator
from rl_cluster.driver.crew import Crew
from rl_cluster.driver.followers import Followers
from rl_cluster.driver.learner_setup import make_learner
from rl_cluster.driver.loop import Loop, Play
from rl_cluster.driver.provenance import Provenance, changed_code, code_of
from rl_cluster.driver.recorder import Recorder
from rl_cluster.driver.schedule import START, Position
from rl_cluster.faults.errors import Fault, WorkerLost
from rl_cluster.faults.supervision import Supervisor
from rl_cluster.placement.plan import Plan
from rl_cluster.runtimes.base import Callee, Runtime, Worker
from rl_cluster.runtimes.in_process import Direct
from rl_learner.team import Team
from rl_replay import Shard
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec, rendering
from rl_repr.runs.checkpoint import Checkpoint, load_newest_whole
from rl_repr.runs.summary import Role
from rl_repr.user_code import changed_files

# On Ray, the driver calls this many collectors at most. More are split into crews.
CREW_SIZE = 16


class Workers:
    """A learner, an evaluator, collectors and shards. The last two are keyed by environment ids.

    A run that pretrains on a dataset has only the learner.

    A collector or the evaluator holds no state of the run's, so it is replaced alone. When a
    learner or a shard fails, all are replaced and the run rolls back to its newest checkpoint.

    Roles that only take turns run *together*: in the learner's process, with the loop itself, so
    that a round costs no message.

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
        self._together = plan.takes_turns or plan.placement.inline
        self._spawn_all()

    def __iter__(self) -> Iterator[Worker]:
        """All but the learners beyond the first, whose time is one endless call."""
        yield from (self.learner, *self._actors, *self.shards.values())

    @property
    def _actors(self) -> list[Worker]:
        return [] if self._config.data else [self.evaluator, *self.collectors.values()]

    def wait_until_started(self) -> None:
        """Wait for every worker. The first ones' precision, threads and renderer become the run's.

        If nodes differ in those, all workers are started again with what each of them can do.
        """
        roles = self.describe(self.learner, *self._followers.workers, *[*self][1:])
        renderers = {role.renderer for role in roles.values() if role.renderer}
        learners = [role for name, role in roles.items() if name.startswith("learner")]
        precisions, threads = {x.precision for x in learners}, {x.threads for x in learners}
        self._provenance.precision = min(precisions) if len(precisions) == 1 else "fp32"
        self._provenance.threads = min(threads)
        self._provenance.renderer = min(renderers, default=None)
        if len(renderers) > 1:
            if self._recorder:
                self._recorder.display.say(
                    f"The nodes render with {' and '.join(sorted(renderers))}, whose pixels "
                    f"differ, so all will use {rendering.SOFTWARE}."
                )
            self._provenance.renderer = rendering.SOFTWARE
        if max(len(renderers), len(precisions), len(threads)) > 1:
            self._kill_all()
            self._spawn_all()
            self.wait_until_started()
        elif self._followers.workers:
            self._followers.join(on_a_cluster=self._plan.placement.joins_a_cluster)

    def describe(self, *workers: Worker) -> dict[str, Role]:
        """Ask some workers for their process and hardware, and record the answers."""
        roles, env_ids = {}, {shard.name: ids for ids, shard in self.shards.items()}
        asked = {one.name: one.call("hardware") for one in workers if one.name not in env_ids}
        for worker in workers:
            process = worker.process().result()
            hardware = asked[worker.name].result() if worker.name in asked else {}
            roles[worker.name] = Role(**hardware, **process)
        if self._recorder:
            timed = [one for one in workers if one not in self._followers.workers]
            self._recorder.add_workers(timed, roles, env_ids)
        return roles

    def start_loop(self, start: Position = START, play: Play | None = None) -> Callee:
        """Build the `Loop`, once the workers are in the state that it starts from."""
        collectors, (saved, lagging) = list(self.collectors.items()), play or Play({})
        size = CREW_SIZE if self._plan.placement.address else max(len(collectors), 1)
        crews, self._crew_of = list[Callee](), dict[range, Callee]()
        for first in range(0, len(collectors), size):
            members = dict(collectors[first : first + size])
            name, apart = f"crew {len(crews)}", size < len(collectors)
            starts = {ids: {x: saved[x] for x in self._groups[ids] if saved} for ids in members}
            crews.append(self._helper(name, Crew, members, self.shards, starts, own_process=apart))
            self._crew_of |= dict.fromkeys(members, crews[-1])
        for helper in self._helpers:
            helper.process().result()
        return self._helper("loop", Loop, self._config, self.learner, crews, start, lagging)

    def replace_collector(self, fault: Fault, steps: int) -> None:
        """Start another, after the run's first `steps`. Raise others' faults."""
        for env_ids, old in self.collectors.items():
            if old.name == fault.worker:
                new = self._replace(fault, old, Collector, self._groups[env_ids], steps)
                self.collectors[env_ids] = new
                # Its games themselves may cause the fault, and would then do so for ever.
                if (new_games := self._supervisor.recurs(fault)) and self._recorder:
                    self._recorder.add_new_games(f"The {old.name} kept failing", steps)
                return self._crew_of[env_ids].call("replace", env_ids, new, new_games).result()
        raise fault

    def replace_evaluator(self, fault: Fault) -> None:
        """Start another. Raise others' faults."""
        self.evaluator = self._replace(fault, self.evaluator, Evaluator)

    def roll_back(self, fault: Fault) -> Checkpoint | None:
        """Replace every worker, and return the checkpoint that the new ones must restore."""
        recorder = self._raise_if_fatal(fault := self._followers.cause_of(fault))
        self._kill_all()
        if isinstance(fault.error, WorkerLost) and not self._plan.placement.inline:
            self._together = False  # a simulator may have crashed it, and will now crash alone
        saved = load_newest_whole(recorder.directory.checkpoints, recorder.display.warn)
        recorder.add_rollback(fault, saved)
        self._spawn_all()
        return saved

    def close(self) -> None:
        """Close every environment."""
        self._followers.dismiss()
        for call in [actor.call("close") for actor in self._actors]:
            call.result()

    def _spawn_all(self) -> None:
        self._helpers: list[Worker] = []
        config, spec, spawn = self._config, self.spec, self._runtime.spawn
        layout = {"frame_shape": spec.stored_shape, "frame_dtype": spec.frame_dtype}
        layout |= {"ring": config.ring_per_env, "clip": config.clip_spec}
        # On Ray, shards of their own gather clips during updates. Nothing else is fetched ahead.
        on_ray = self._plan.placement.address is not None
        beside = self._together or not on_ray or config.agent.sampling != "clips"
        self.shards = {
            env_ids: spawn(f"shard {index}", Shard, env_ids, beside_learner=beside, **layout)
            for index, env_ids in enumerate(self._plan.shard_envs)
        }
        # By keyword, since a cluster's runtime replaces the device with the one it reserved.
        hardware = self._plan.placement.model_dump(include={"device", "threads"})
        hardware["threads"] = hardware["threads"] or self._provenance.threads
        setup = config, spec, self.shards, self._provenance.precision
        # A user's network might write to its weights while it acts.
        lends = self._together and config.lag == 0 and not config.users_classes
        size = self._plan.learners
        teams = [Team(rank, size) for rank in range(size)] if size > 1 else [None]
        self.learner = spawn(
            "learner", make_learner, *setup, lends=lends, team=teams[0], **hardware
        )
        setup = config, spec, {}, self._provenance.precision
        others = [
            spawn(
                f"learner {rank}", make_learner, *setup, lends=False, team=teams[rank], **hardware
            )
            for rank in range(1, size)
        ]
        self._followers = Followers(self.learner, others)
        steps = self._recorder.position.steps if self._recorder else 0
        self.collectors = {
            env_ids: self._spawn_actor(f"collector {index}", Collector, groups, steps)
            for index, (env_ids, groups) in enumerate(self._groups.items())
        }
        if not config.data:
            self.evaluator = self._spawn_actor("evaluator", Evaluator)

    def _spawn_actor(self, name: str, kind: type, *args: Any) -> Worker:
        beside, renderer = self._together and kind is Collector, self._provenance.renderer
        return self._runtime.spawn(
            name, kind, self._config, self.spec, *args, beside_learner=beside, renderer=renderer
        )

    def _helper(self, name: str, kind: type, *args: Any, own_process: bool = False) -> Callee:
        """Build a part of the loop: beside roles that are together, or else here."""
        if not (self._together or own_process):
            return Direct(kind(*args))
        self._helpers.append(self._runtime.spawn(name, kind, *args, beside_learner=self._together))
        return self._helpers[-1]

    def _kill_all(self) -> None:
        self._followers.dismiss()
        for worker in (*self, *self._followers.workers, *self._helpers):
            worker.kill()

    def _replace(self, fault: Fault, worker: Worker, kind: type, *args: Any) -> Worker:
        while fault.worker == worker.name:
            self._raise_if_fatal(fault).add_replacement(fault)
            worker.kill()
            worker = self._spawn_actor(worker.name, kind, *args)
            try:
                self.describe(worker)
                return worker
            except Fault as again:
                fault = again
        raise fault

    def _raise_if_fatal(self, fault: Fault) -> Recorder:
        """Raise unless the run may recover from this fault. Returns the recorder, to note it."""
        if (recorder := self._recorder) is None:
            raise fault
        self._supervisor.reached(recorder.position.steps, recorder.position.pretrained)
        self._supervisor.allow(fault)
        # A new process on this machine would import the user's files as they are now.
        placement = self._plan.placement
        local = not (placement.inline or placement.joins_a_cluster)
        if local and (changed := changed_files(self._provenance.code, code_of(self._config))):
            raise changed_code(recorder.directory.path, changed)
        return recorder
