"""The first step of a launch: from a recipe, or from a run directory, to the run's settings."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from rl_cluster.api.same_run import check_same_run
from rl_cluster.api.stored_run import RunContents, holds_files
from rl_cluster.monitoring.display import Display
from rl_cluster.placement import ray_job
from rl_cluster.storage import lease
from rl_cluster.storage.working_copy import WorkingCopy
from rl_repr.config import RunConfig
from rl_repr.errors import ConfigError
from rl_repr.recipes import resolution, schema
from rl_repr.recipes.limits import check_limits
from rl_repr.remote import Place, Remote
from rl_repr.runs import stored_settings
from rl_repr.runs.checkpoint import CHECKPOINTS, Checkpoint, load_newest_whole
from rl_repr.runs.directory import RunDirectory, check_checkpoints_remain, check_vacant, occupied
from rl_repr.runs.summary import Summary, read_summary
from rl_repr.settings.documents import flatten, nest
from rl_repr.user_code import forget_edited_modules

# The settings that a checkpoint does not depend on.
_OF_EXTENDING = ("replay.beta_steps", "resets.left_out")
_FREE = ("steps", "log_every", "eval", "checkpoint", "learner", "data.path", *_OF_EXTENDING)


class NewRun(NamedTuple):
    """The arguments of `train`. A sweep gives settings that it has resolved as the `recipe`."""

    recipe: str | Path | RunConfig
    out: Place | None
    preset: str | None = None
    settings: Mapping[str, Any] = {}
    frames: int | None = None
    resume: bool = False
    allow_changed_code: bool = False


class ResumedRun(NamedTuple):
    """The arguments of `resume`."""

    out: Place
    steps: int | None = None
    precision: str | None = None
    new_renderer: bool = False
    allow_changed_code: bool = False
    env: Callable[..., Any] | None = None
    data: str | None = None


class Resolved(NamedTuple):
    """A run's settings, and what it has done so far.

    Attributes:
        path: The directory that the request names, or the working copy that stands in for it.
        directory: A resumed run's locked directory. A new run has none until it starts.
        finished: The run has reached its budget and has its score, so nothing is left to do.
    """

    request: NewRun | ResumedRun
    config: RunConfig
    summary: Summary
    path: Path | None
    directory: RunDirectory | None = None
    saved: Checkpoint | None = None
    finished: bool = False
    copy: WorkingCopy | None = None


def resolve(
    request: NewRun | ResumedRun, display: Display, cleanup: ExitStack, wait: float
) -> Resolved:
    """`wait` is how long an object store may be down when the run ends."""
    out, config, copy = request.out, None, None
    if not isinstance(out, Remote):
        ray_job.check_job(out or Path("runs"))
    if isinstance(request, NewRun):
        config = _new_settings(request)
    if isinstance(out, Remote):
        _check_place(out, request)
        copy = cleanup.enter_context(WorkingCopy(out, RunContents, wait, display.warn).opened())
        out = copy.path
    if isinstance(request, NewRun) and config is not None:
        if not (request.resume and out and (out / stored_settings.FILE).is_file()):
            if out is not None:
                check_vacant(out)
            return Resolved(request, config, _empty_summary(config), out, copy=copy)
        asker = "sweep" if isinstance(request.recipe, RunConfig) else "command"
        check_same_run(out, read_summary(out), config, asker)
        allowed, env = request.allow_changed_code, config.env.function
        request = ResumedRun(request.out or out, config.steps, allow_changed_code=allowed, env=env)
        request = request._replace(data=config.data.path if config.data else None)
    assert isinstance(request, ResumedRun)
    assert out is not None
    return _reopen(request, out, display, cleanup)._replace(copy=copy)


def _new_settings(request: NewRun) -> RunConfig:
    recipe, _, preset, settings, frames, _, _ = request
    if isinstance(recipe, RunConfig):
        return recipe
    forget_edited_modules()
    return resolution.resolve(recipe, preset=preset, settings=settings, frames=frames)


def _check_place(out: Remote, request: NewRun | ResumedRun) -> None:
    """Refuse a wrong place in a store before anything is written there, or fetched from it."""
    holds_run = (out / stored_settings.FILE).is_file() or (out / CHECKPOINTS).is_dir()
    if isinstance(request, ResumedRun):
        # A run that was never uploaded has only its lease there.
        if not holds_run and (holds_files(out) or not (out / lease.FOLDER).is_dir()):
            raise _no_run(out)
    elif holds_files(out) and not (holds_run and request.resume):
        raise occupied(out, holds_run=holds_run)


def _no_run(place: Place) -> ConfigError:
    return ConfigError(f"{place} holds no run. Name a directory that `train` wrote.")


def _reopen(request: ResumedRun, path: Path, display: Display, cleanup: ExitStack) -> Resolved:
    settings_file = path / stored_settings.FILE
    if not (settings_file.is_file() or (path / CHECKPOINTS).is_dir()):
        raise _no_run(path)
    check_checkpoints_remain(path, read_summary(path))  # before even a lock is written
    stored_settings.check_whole(path)
    forget_edited_modules()
    directory = cleanup.enter_context(closing(RunDirectory(path)))
    saved = load_newest_whole(directory.checkpoints, display.warn)
    config = _resumed_settings(request, path, saved)
    summary = read_summary(path) or _empty_summary(config)
    scored = summary.status == "finished" and summary.steps == config.steps
    if not (saved and scored and saved.state["steps"] == config.steps):
        return Resolved(request, config, summary, path, directory, saved)
    if not settings_file.exists():
        finish = summary.as_finish(flatten(saved.state["settings"]))
        directory.write_settings(nest([finish.settings]))
    return Resolved(request, config, summary, path, directory, saved, finished=True)


def _resumed_settings(request: ResumedRun, directory: Path, saved: Checkpoint | None) -> RunConfig:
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
    if request.data and not before.data:
        raise ConfigError(f"{directory} does not pretrain on a dataset. Leave --data out.")
    asked = {"steps": request.steps, "env.function": request.env, "data.path": request.data}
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
