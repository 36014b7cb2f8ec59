"""The first step of a launch: from a recipe, or from a run directory, to the run's settings."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from rl_cluster.monitoring.display import Display
from rl_cluster.placement import ray_job
from rl_repr.config import RunConfig
from rl_repr.errors import ConfigError
from rl_repr.recipes import resolution, schema
from rl_repr.recipes.limits import check_limits
from rl_repr.runs import stored_settings
from rl_repr.runs.checkpoint import CHECKPOINTS, Checkpoint, load_newest_whole
from rl_repr.runs.directory import RunDirectory, check_checkpoints_remain, check_vacant
from rl_repr.runs.summary import Summary, read_summary
from rl_repr.settings.documents import flatten, nest
from rl_repr.user_code import forget_edited_modules

# The settings that a checkpoint does not depend on.
_OF_EXTENDING = ("replay.beta_steps", "resets.left_out")
_FREE = ("steps", "log_every", "eval", "checkpoint", "learner", *_OF_EXTENDING)


class NewRun(NamedTuple):
    """The arguments of `train`. A sweep gives settings that it has resolved as the `recipe`."""

    recipe: str | Path | RunConfig
    out: Path | None
    preset: str | None = None
    settings: Mapping[str, Any] = {}
    frames: int | None = None


class ResumedRun(NamedTuple):
    """The arguments of `resume`."""

    out: Path
    steps: int | None = None
    precision: str | None = None
    new_renderer: bool = False
    allow_changed_code: bool = False
    env: Callable[..., Any] | None = None


class Resolved(NamedTuple):
    """A run's settings, and what it has done so far.

    Attributes:
        directory: A resumed run's locked directory. A new run has none until it starts.
        finished: The run has reached its budget and has its score, so nothing is left to do.
    """

    request: NewRun | ResumedRun
    config: RunConfig
    summary: Summary
    directory: RunDirectory | None = None
    saved: Checkpoint | None = None
    finished: bool = False


def resolve(request: NewRun | ResumedRun, display: Display, cleanup: ExitStack) -> Resolved:
    ray_job.check_job(request.out or Path("runs"))
    if isinstance(request, ResumedRun):
        return _reopen(request, display, cleanup)
    config, out, preset, settings, frames = request
    if not isinstance(config, RunConfig):
        forget_edited_modules()
        config = resolution.resolve(config, preset=preset, settings=settings, frames=frames)
    if out is not None:
        check_vacant(out)
    return Resolved(request, config, _empty_summary(config))


def _reopen(request: ResumedRun, display: Display, cleanup: ExitStack) -> Resolved:
    path, settings_file = request.out, request.out / stored_settings.FILE
    if not (settings_file.is_file() or (path / CHECKPOINTS).is_dir()):
        raise ConfigError(f"{path} holds no run. Name a directory that `train` wrote.")
    check_checkpoints_remain(path, read_summary(path))  # before even a lock is written
    stored_settings.check_whole(path)
    forget_edited_modules()
    directory = cleanup.enter_context(closing(RunDirectory(path)))
    saved = load_newest_whole(directory.checkpoints, display.warn)
    config = _resumed_settings(request, saved)
    summary = read_summary(path) or _empty_summary(config)
    scored = summary.status == "finished" and summary.steps == config.steps
    if not (saved and scored and saved.state["steps"] == config.steps):
        return Resolved(request, config, summary, directory, saved)
    if not settings_file.exists():
        finish = summary.as_finish(flatten(saved.state["settings"]))
        directory.write_settings(nest([finish.settings]))
    return Resolved(request, config, summary, directory, saved, finished=True)


def _resumed_settings(request: ResumedRun, saved: Checkpoint | None) -> RunConfig:
    """The checkpoint's settings, with those of `config.yaml` that are free to change."""
    directory, file = request.out, request.out / stored_settings.FILE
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
    asked = {"steps": request.steps, "env.function": request.env}
    asked = {key: value for key, value in asked.items() if value is not None}
    config = schema.validate(nest([settings, free, asked]))
    check_limits({key: x for key, x in schema.in_effect(config).items() if x != known.get(key)})
    if saved is not None and config.steps < saved.state["steps"]:
        raise ConfigError(
            f"--steps {config.steps} is below the {saved.state['steps']:,} steps already taken. "
            "It is the budget of the whole run."
        )
    return config.with_schedules_of(before)


def _empty_summary(config: RunConfig) -> Summary:
    recipe, env, seed = config.recipe, config.env.id, config.seed
    return Summary(
        status="running", recipe=recipe, env=env, seed=seed, steps=0, frames=0, score=None
    )
