"""From any checkpoint, or none, to a run's end. `train`, `resume` and a rollback all come here."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rl_cluster.driver import saving
from rl_cluster.driver.announcement import announcement
from rl_cluster.driver.bottleneck import Meter, bottleneck, describe
from rl_cluster.driver.provenance import Provenance, changed_code, code_of
from rl_cluster.driver.run_directory import RunDirectory
from rl_cluster.driver.schedule import START
from rl_cluster.driver.tally import Tally
from rl_cluster.driver.team import Team
from rl_cluster.driver.trainer import Surroundings, Trainer
from rl_cluster.faults.errors import Fault
from rl_cluster.faults.interruption import StopRequest
from rl_cluster.faults.supervision import Supervisor, cause
from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.monitor import Monitor
from rl_cluster.monitoring.progress import Recorded, RunProgress
from rl_cluster.placement.plan import Plan
from rl_cluster.runtimes.base import Runtime, Worker
from rl_learner.checkpoint import Checkpoint, load_newest_whole, newest_first
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec, rendering
from rl_repr.experience import sha256
from rl_repr.recipes.resolution import departures
from rl_repr.user_code import changed_files


class Lifecycle:
    """Starts a team, and after any fault that it may outlive, another."""

    _team: Team
    _tally: Tally
    _progress: RunProgress
    _meter: Meter

    def __init__(
        self,
        config: RunConfig,
        spec: EnvSpec,
        plan: Plan,
        runtime: Runtime,
        directory: RunDirectory,
        display: Display,
        stop: StopRequest,
        provenance: Provenance,
    ) -> None:
        self._config, self._spec, self._plan, self._runtime = config, spec, plan, runtime
        self._directory, self._display, self._stop = directory, display, stop
        self._provenance, self._supervisor = provenance, Supervisor()
        self._announced, self._noticed = False, set[str]()

    def run(self, saved: Checkpoint | None, monitor: Monitor) -> None:
        config, directory = self._config, self._directory
        identity = {"recipe": config.recipe, "preset": config.preset, "env": config.env.id}
        identity |= {"seed": config.seed, "departures": departures(config)}  # type: ignore[dict-item]
        placement = {"runtime": "inline" if self._plan.placement.inline else "ray"}
        placement |= {"shards": len(self._plan.shard_envs), "roles": {}}  # type: ignore[dict-item]
        placement |= {"metrics": monitor.url}
        self._tally = Tally(config, saved)
        directory.begin_summary(
            {"status": "running", **identity, "placement": placement, **self._tally.counters()}
            | {"weights_sha256": saved and saved.state["weights_sha256"], "score": None}
            | self._provenance.of_code()
        )
        self._progress = RunProgress(config, directory.path, self._tally.steps, self._recorded)
        with monitor.publishing(self._progress, self._stop, self._display):
            try:
                score = self._outlive_faults(saved)
            except (KeyboardInterrupt, SystemExit):
                self._conclude("stopped")
                raise
            except Exception as error:
                self._conclude("failed", error=cause(error))
                raise
            device = directory.summary["placement"]["roles"]["learner"]["device"]
            found = bottleneck(self._meter.shares(), config, self._plan, device)
            directory.summarise(status="finished", score=score, bottleneck=found)
            self._display.say(describe(found))
        with suppress(Fault):  # the run is safe by now
            self._team.close()

    def _outlive_faults(self, saved: Checkpoint | None) -> dict[str, Any]:
        while True:
            try:
                return self._start_trainer(saved).run()
            except Fault as fault:
                self._admit(fault)
                self._team.kill()
                saved = load_newest_whole(self._directory.checkpoints, self._display.warn)
                reached, self._tally = self._tally, Tally(self._config, saved)
                self._record(
                    fault, reached, self._tally, f"Going back to step {self._tally.steps:,}."
                )

    def _start_team(self) -> Team:
        """The first team's precision and renderer are the run's from then on."""
        provenance, directory = self._provenance, self._directory
        run = (self._runtime, self._config, self._spec, self._plan, self._tally.steps)
        self._team = team = Team(*run, provenance.precision, provenance.renderer)
        self._locate(*team.workers)
        roles = directory.summary["placement"]["roles"]
        renderers = {role["renderer"] for role in roles.values() if "renderer" in role}
        if len(renderers) > 1:
            self._display.say(
                f"The nodes render with {' and '.join(sorted(renderers))}, whose pixels differ, "
                f"so all will use {rendering.SOFTWARE}."
            )
            provenance.renderer = rendering.SOFTWARE
            team.kill()
            return self._start_team()
        provenance.precision = roles["learner"]["precision"]
        provenance.renderer = team.renderer = min(renderers, default=None)
        directory.summarise(renderer=provenance.renderer)
        return team

    def _start_trainer(self, saved: Checkpoint | None) -> Trainer:
        config, directory, display = self._config, self._directory, self._display
        provenance, team = self._provenance, self._start_team()
        if not self._announced:
            self._announced = True
            for line in announcement(config, self._plan, directory.summary):
                display.say(line)
            display.say(f"  writing to {directory.path}")
        if self._plan.device_warning:
            self._notice(self._plan.device_warning)

        start = START if saved is None else saving.restore(team, config, saved)
        if start.replay_from:
            display.warn(
                "Replay was not saved (replay.saved is false). The restored policy plays "
                f"{config.warmup_steps:,} steps to refill it before learning goes on."
            )
        directory.metrics.go_on_from(start)
        self._progress.reached(start.steps, start.replay_from)
        run = Surroundings(
            config,
            directory,
            display,
            self._stop,
            self._supervisor,
            self._progress,
            provenance,
            self._replace,
            self._notice,
        )
        trainer = Trainer(run, team, start, self._tally)
        if saved is None:
            if encoder := config.agent.initial_weights(config, self._spec):
                team.learner.call("inherit", encoder).result()
                directory.summarise(reused_encoder_sha256=sha256(encoder))
            trainer.save()
        self._tally.start_clock(start)
        self._meter = Meter(team, self._progress.driver, inline=self._plan.placement.inline)
        return trainer

    def _replace(self, fault: Fault, replace: Callable[[], Worker]) -> None:
        """A collector or the evaluator holds nothing of the run's, so it is replaced alone."""
        while True:
            self._admit(fault)
            self._record(fault, self._tally, self._tally, "A new one takes over, with new games.")
            try:
                return self._locate(replace())
            except Fault as again:
                fault = again

    def _notice(self, text: str) -> None:
        """Say once what a learner reports, however many learners do."""
        if text not in self._noticed:
            self._noticed.add(text)
            self._display.warn(text)
            earlier = self._directory.summary.get("notices", [])
            self._directory.summarise(notices=list(dict.fromkeys([*earlier, text])))
            self._locate(self._team.learner)  # it may have left its fast path

    def _check_code(self) -> None:
        """A private Ray's new worker imports the user's files as they are now."""
        placement = self._plan.placement
        if placement.inline or placement.address is not None:
            return
        if changed := changed_files(self._provenance.code, code_of(self._config)):
            raise changed_code(self._directory.path, changed)

    def _admit(self, fault: Fault) -> None:
        if self._stop:  # the signal has reached the workers too
            self._stop.leave()
        self._supervisor.allow(fault)
        self._check_code()

    def _locate(self, *workers: Worker) -> None:
        placement = self._directory.summary["placement"]
        roles = placement["roles"] | {
            worker.name: self._team.describe(worker) for worker in workers
        }
        self._directory.summarise(placement=placement | {"roles": roles})
        for worker in workers:
            self._progress.add_worker(
                worker, roles[worker.name]["host"], self._team.envs_of(worker)
            )

    def _recorded(self) -> Recorded:
        summary = self._directory.summary
        return Recorded(summary["status"], summary["restarts"], self._directory.metrics.latest)

    def _record(self, fault: Fault, reached: Tally, back: Tally, remedy: str) -> None:
        summary, why = self._directory.summary, cause(fault.error)
        entry = {"worker": fault.worker, "cause": why, "steps": reached.steps}
        entry |= {
            "steps_lost": reached.steps - back.steps,
            "updates_lost": reached.updates - back.updates,
        }
        self._directory.summarise(
            restarts=summary["restarts"] + 1, faults=[*summary["faults"], entry], **back.counters()
        )
        self._display.warn(
            f"The {fault.worker} failed at step {reached.steps:,}. {why.rstrip('.')}. {remedy}"
        )

    def _conclude(self, status: str, **entries: Any) -> None:
        with suppress(OSError):  # on a full disk the first error says more
            self._directory.summarise(status=status, **entries, **self._tally.counters())
        if saved := newest_first(self._directory.checkpoints):
            self._display.say(
                f"The run {status}. Its newest checkpoint is {saved[0].name}. "
                f"Go on with: rl-repr resume {self._directory.quoted_path}"
            )
