"""`resume`: a run goes on from its newest whole checkpoint."""

from contextlib import closing
from pathlib import Path
from typing import Any, get_args

from rl_cluster.api.preflight import checked_spec
from rl_cluster.api.training import Run
from rl_cluster.driver import finishes
from rl_cluster.driver.lifecycle import Lifecycle
from rl_cluster.driver.precision import pinned
from rl_cluster.driver.provenance import Provenance
from rl_cluster.driver.renderer import check_renderer, prefer_renderer_of
from rl_cluster.driver.run_directory import RunDirectory
from rl_cluster.faults.interruption import listening_for_stop
from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.monitor import Monitor
from rl_cluster.placement import ray_job
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import make_plan
from rl_cluster.runtimes import open_runtime
from rl_learner.checkpoint import CHECKPOINTS, Checkpoint, load_newest_whole
from rl_repr.compute.choices import Precision
from rl_repr.config import RunConfig
from rl_repr.errors import ConfigError
from rl_repr.recipes import schema
from rl_repr.recipes.limits import check_limits
from rl_repr.runs import stored_settings
from rl_repr.runs.summary import read_summary
from rl_repr.settings.documents import flatten, nest
from rl_repr.user_code import forget_edited_modules

# The settings that a checkpoint does not depend on.
_FREE = ("steps", "log_every", "eval", "checkpoint", "learner", "replay.beta_steps")


def resume(
    directory: str | Path,
    *,
    steps: int | None = None,
    precision: Precision | None = None,
    new_renderer: bool = False,
    allow_changed_code: bool = False,
    quiet: bool = False,
    **placement: Any,
) -> Run:
    """Go on with a run, on any placement. The arguments are the flags of `rl-repr resume`.

    Args:
        steps: A new budget, for the whole run.
        precision: In place of the one that the run has trained in; `auto` chooses anew.
        new_renderer: Choose DMControl's renderer anew, in place of the one that the run has used.
        allow_changed_code: Go on although the user's modules have changed, and mark the run.

    Raises:
        ConfigError: For bad input, before any worker starts.
    """
    path, display = Path(directory).expanduser(), Display(quiet=quiet)
    checked = Placement.from_flags(**placement)
    if precision not in (None, *get_args(Precision)):
        raise ConfigError(f"--precision must be one of {', '.join(get_args(Precision))}.")
    ray_job.check_job(path)
    if not ((path / "config.yaml").is_file() or (path / CHECKPOINTS).is_dir()):
        raise ConfigError(f"{path} holds no run. Name a directory that `train` wrote.")
    finishes.check_checkpoints_remain(path, read_summary(path))  # before even a lock is written
    stored_settings.check_whole(path)
    forget_edited_modules()
    with closing(RunDirectory(path)) as owned:
        saved = load_newest_whole(owned.checkpoints, display.warn)
        config, summary = _settings(path, saved, steps), owned.summary
        start = 0 if saved is None else saved.state["steps"]
        finished = saved is not None and summary.get("status") == "finished"
        if saved and finished and summary["steps"] == start == config.steps:
            if not (path / stored_settings.FILE).exists():
                owned.write_settings(nest([finishes.finish_of(summary, saved)["settings"]]))
            display.say(f"{path} has finished its {start:,} steps. To train on, raise --steps.")
            return Run(path, summary)
        if saved is not None and saved.format == 1:
            raise ConfigError(
                f"{saved.path} has format 1, which holds only networks. It can be evaluated, but "
                "not resumed."
            )
        if saved is not None and not new_renderer:
            prefer_renderer_of(saved)
        spec = checked_spec(config, checked.patience, resumed=True)
        if saved is None:
            provenance = Provenance.of_new_run(config)
        else:
            provenance = Provenance.going_on(
                path,
                config,
                saved.state,
                summary,
                allow_changed_code=allow_changed_code,
                warn=display.warn,
            )
        provenance.precision, here = precision or provenance.precision, config
        if provenance.precision and checked.address is None:
            here = pinned(config, provenance.precision, checked.device)
        if new_renderer and provenance.renderer:
            earlier = {"renderer": provenance.renderer, "steps": start}
            summary["earlier_renderers"] = [*summary.get("earlier_renderers", []), earlier]
            provenance.renderer = None
        if provenance.renderer and checked.address is None:
            check_renderer(provenance.renderer)
        plan = make_plan(here, spec, checked)
        with (
            closing(Monitor(checked)) as monitor,
            open_runtime(plan, display.say) as runtime,
            listening_for_stop(quiet=quiet) as stop,
        ):
            owned.write_settings(schema.as_tree(config))
            if saved and finished:
                finish = finishes.finish_of(summary, saved)
                summary["earlier_finishes"] = [*summary.get("earlier_finishes", []), finish]
            entry = {"steps": start, "steps_lost": max(summary.get("steps", 0) - start, 0)}
            summary["resumes"] = [*summary.get("resumes", []), entry]
            if (newest := summary.get("checkpoint", {}).get("steps", 0)) > start:
                display.warn(f"The run's checkpoint of step {newest:,} is gone or damaged.")
            display.say(f"Resuming from step {start:,}, with new games.")
            lifecycle = Lifecycle(config, spec, plan, runtime, owned, display, stop, provenance)
            lifecycle.run(saved, monitor)
    return Run(path, owned.summary)


def _settings(directory: Path, saved: Checkpoint | None, steps: int | None) -> RunConfig:
    """The checkpoint's settings, with those of `config.yaml` that are free to change."""
    file = directory / stored_settings.FILE
    written = stored_settings.read(directory) if file.exists() or saved is None else {}
    settings = written if saved is None else flatten(saved.state["settings"])
    before = schema.validate(nest([settings]))
    # An earlier resume has spelt out the settings that the checkpoint is too old to have.
    known = schema.in_effect(before) | settings
    free = {key: value for key, value in written.items() if {key, key.partition(".")[0]} & {*_FREE}}
    if changed := [key for key in written.keys() - free if written[key] != known.get(key, ...)]:
        raise ConfigError(
            f"{file} sets {min(changed)} to {written[min(changed)]!r}, but the run has "
            f"{known.get(min(changed))!r}. Change it back; only {', '.join(_FREE)} may change."
        )
    config = schema.validate(nest([settings, free, {} if steps is None else {"steps": steps}]))
    check_limits({key: x for key, x in schema.in_effect(config).items() if x != known.get(key)})
    if saved is not None and config.steps < saved.state["steps"]:
        raise ConfigError(
            f"--steps {config.steps} is below the {saved.state['steps']:,} steps already taken. "
            "It is the budget of the whole run."
        )
    return config.with_schedules_of(before)
