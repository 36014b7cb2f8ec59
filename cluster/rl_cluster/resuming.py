"""`resume`: a run goes on from its newest whole checkpoint."""

from contextlib import closing
from pathlib import Path
from typing import Unpack

from rl_cluster import ray_job
from rl_cluster.display import Display
from rl_cluster.interruption import listening_for_stop
from rl_cluster.lifecycle import Lifecycle
from rl_cluster.monitoring import Monitor
from rl_cluster.placement import Placement, PlacementFlags, make_plan
from rl_cluster.preflight import checked_spec
from rl_cluster.run_directory import RunDirectory
from rl_cluster.runtimes import open_runtime
from rl_cluster.training import Run
from rl_learner.checkpoint import CHECKPOINTS, Checkpoint, load_newest_whole
from rl_repr.config import Config
from rl_repr.errors import ConfigError
from rl_repr.recipes import documents, schema
from rl_repr.recipes.documents import flatten, nest

# The settings that a checkpoint does not depend on.
_FREE = ("steps", "log_every", "eval", "checkpoint", "learner", "replay.beta_steps")


def resume(
    directory: str | Path,
    *,
    steps: int | None = None,
    quiet: bool = False,
    **placement: Unpack[PlacementFlags],
) -> Run:
    """Go on with a run, on any placement. The arguments are the flags of `rl-repr resume`.

    Args:
        steps: A new budget, for the whole run.

    Raises:
        ConfigError: For bad input, before any worker starts.
    """
    path, display = Path(directory).expanduser(), Display(quiet=quiet)
    checked = Placement.from_flags(**placement)
    ray_job.check_job(path)
    if not ((path / "config.yaml").is_file() or (path / CHECKPOINTS).is_dir()):
        raise ConfigError(f"{path} holds no run. Name a directory that `train` wrote.")
    with closing(RunDirectory(path)) as owned:
        saved = load_newest_whole(owned.checkpoints, display.warn)
        config, summary = _settings(path / "config.yaml", saved, steps), owned.summary
        start = 0 if saved is None else saved.state["steps"]
        if summary.get("status") == "finished" and summary["steps"] == start == config.steps:
            display.say(f"{path} has finished its {start:,} steps. To train on, raise --steps.")
            return Run(path, summary)
        if saved is not None and saved.format == 1:
            raise ConfigError(
                f"{saved.path} has format 1, which holds only networks. It can be evaluated, but "
                "not resumed."
            )
        spec = checked_spec(config)
        plan = make_plan(config, spec, checked)
        with (
            closing(Monitor(checked)) as monitor,
            open_runtime(plan, display.say) as runtime,
            listening_for_stop(quiet=quiet) as stop,
        ):
            owned.write_settings(config)
            entry = {"steps": start, "steps_lost": max(summary.get("steps", 0) - start, 0)}
            summary["resumes"] = [*summary.get("resumes", []), entry]
            display.say(f"Resuming from step {start:,}, with new games.")
            Lifecycle(config, spec, plan, runtime, owned, display, stop).run(saved, monitor)
    return Run(path, owned.summary)


def _settings(file: Path, saved: Checkpoint | None, steps: int | None) -> Config:
    """The checkpoint's settings, with those of `config.yaml` that are free to change."""
    written = flatten(documents.read(file)) if file.exists() or saved is None else {}
    settings = written if saved is None else flatten(saved.state["settings"])
    free = {key: value for key, value in written.items() if {key, key.partition(".")[0]} & {*_FREE}}
    if changed := [key for key in written.keys() - free if written[key] != settings.get(key, ...)]:
        raise ConfigError(
            f"{file} sets {min(changed)} to {written[min(changed)]!r}, but the run has "
            f"{settings.get(min(changed))!r}. Change it back; only {', '.join(_FREE)} may change."
        )
    before = schema.validate(nest([settings]))
    config = schema.validate(nest([settings, free, {} if steps is None else {"steps": steps}]))
    if saved is not None and config.steps < saved.state["steps"]:
        raise ConfigError(
            f"--steps {config.steps} is below the {saved.state['steps']:,} steps already taken. "
            "It is the budget of the whole run."
        )
    return config.with_schedules_of(before)
