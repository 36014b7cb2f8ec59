"""The last step of a launch: opening the runtime and the run directory, and running the driver."""

import platform
import re
import time
from contextlib import closing, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from rl_cluster.api.resolve import Resolved
from rl_cluster.driver.callbacks import Callbacks
from rl_cluster.driver.driver import Driver
from rl_cluster.driver.provenance import Provenance
from rl_cluster.driver.recorder import Recorder
from rl_cluster.driver.saving import holds_games
from rl_cluster.faults.interruption import listening_for_stop
from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.loggers.processes import sending_metrics
from rl_cluster.monitoring.monitor import Monitor
from rl_cluster.placement.plan import Plan
from rl_cluster.runtimes import open_runtime
from rl_repr.agents.inheritance import Inheritance
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.recipes import schema
from rl_repr.recipes.resolution import departures
from rl_repr.runs.directory import RunDirectory
from rl_repr.runs.summary import FORMAT, Resume, Summary, checked
from rl_repr.settings.documents import flatten

_PACKAGES = ("rl-repr", "torch", "numpy", "ray", "gymnasium", "ale-py", "dm-control", "mujoco")


def start(
    run: Resolved,
    spec: EnvSpec,
    provenance: Provenance,
    inherited: Inheritance | None,
    plan: Plan,
    callbacks: Callbacks,
    display: Display,
    *,
    quiet: bool,
) -> tuple[Path, Summary]:
    """Train to the end of the budget, and return the run's directory and its summary."""
    config, out = run.config, run.path
    with (
        closing(Monitor(plan.placement)) as monitor,
        open_runtime(plan, display.say) as runtime,
        listening_for_stop(quiet=quiet) as stop,
        closing(run.directory or RunDirectory.create(out, _default_name(config))) as directory,
    ):
        if run.copy:
            directory.name = str(run.copy.place)
            run.copy.when_lost(stop.ask)
        directory.write_settings(schema.as_tree(config))
        if run.directory:
            _note_resume(run, display)
        summary = _running_summary(run, provenance, plan, monitor.url)
        recorder = Recorder(config, directory, summary, run.saved, display, callbacks)
        driver = Driver(config, spec, plan, provenance, recorder, stop, inherited)
        with (
            sending_metrics(plan.placement, directory.path, directory.metrics, display),
            monitor.publishing(recorder.progress, stop, display),
        ):
            driver.run(runtime, run.saved)
    return directory.path, summary


def _default_name(config: RunConfig) -> str:
    env = re.sub(r"[^\w-]+", "_", config.env.id.rpartition(":")[2])
    return f"{config.recipe}-{env}-seed{config.seed}-{time.strftime('%Y%m%d-%H%M%S')}"


def _note_resume(run: Resolved, display: Display) -> None:
    summary, saved = run.summary, run.saved
    steps = saved.state["steps"] if saved else 0
    if saved and summary.status == "finished":
        summary.earlier_finishes += [summary.as_finish(flatten(saved.state["settings"]))]
    if summary.learner:
        summary.earlier_learners += [summary.learner]
    summary.resumes += [Resume(steps=steps, steps_lost=max(summary.steps - steps, 0))]
    if (newest := summary.checkpoint.steps) > steps:
        display.warn(f"The run's checkpoint of step {newest:,} is gone or damaged.")
    lost_games = saved and steps and not (holds_games(saved) or run.config.data)
    new = ", with new episodes" if lost_games else ""
    display.say(f"Resuming from step {steps:,}{new}.")


def _running_summary(run: Resolved, provenance: Provenance, plan: Plan, url: str) -> Summary:
    """The summary with which training begins. The record of faults and resumes carries over."""
    config, earlier = run.config, run.summary.as_dict()
    history = {key: value for key, value in earlier.items() if key not in ("error", "bottleneck")}
    runtime, shards = plan.placement.runtime, len(plan.shard_envs)
    now = {
        "status": "running",
        "recipe": config.recipe,
        "preset": config.preset,
        "env": config.env.id,
        "seed": config.seed,
        "departures": departures(config),
        "placement": {"runtime": runtime, "shards": shards, "roles": {}, "metrics": url},
        "weights_sha256": run.saved and run.saved.state["weights_sha256"],
        "score": None,
        "versions": _versions(),
    }
    now |= {"dataset": config.data.sha256} if config.data else {}
    first = {"format": FORMAT, "restarts": 0, "faults": [], "resumes": []}
    return checked(first | history | now | provenance.for_summary())


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
