"""Comparing the runs that a sweep's directory already holds with those that it asks for."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from rl_cluster.sweeps.grid import Job
from rl_repr import user_code
from rl_repr.config import RunConfig
from rl_repr.errors import ConfigError
from rl_repr.recipes import schema
from rl_repr.runs import migration, stored_settings
from rl_repr.runs.checkpoint import CHECKPOINTS, load_newest
from rl_repr.runs.directory import check_checkpoints_remain, check_vacant
from rl_repr.runs.summary import read_summary
from rl_repr.settings.documents import Layer, flatten, nest

_ANNEALED = "replay.beta_steps"


def work_left(job: Job, out: Path) -> str:
    """Return `new`, `unfinished` or `finished`. Refuse a directory with another experiment."""
    directory = out / job.name
    if not (directory / "config.yaml").is_file():
        check_vacant(directory)
        return "new"
    stored_settings.check_whole(directory)
    before, summary = schema.validate(nest([_settings_of(directory)])), read_summary(directory)
    resumed = before.model_copy(update={"steps": job.config.steps}).with_schedules_of(before)
    wanted, found = _experiment(job.config), _experiment(resumed)
    if not (before.name and job.config.name):  # A run without a name takes the sweep's.
        wanted["name"] = found["name"] = None
    if summary and summary.steps > job.config.steps:
        wanted, found = {"steps": job.config.steps}, {"steps": before.steps}
    if key := next((key for key in wanted | found if wanted.get(key) != found.get(key)), None):
        settable = key != "steps" and key in wanted and found.get(key) is not None
        keep = f", or add {key}={found.get(key)} so that its runs of this recipe are alike"
        raise ConfigError(
            f"{directory} was run with {key}={found.get(key)}, but this sweep asks for "
            f"{wanted.get(key)}. Choose another --out{keep * settable}."
        )
    if summary and summary.status == "finished" and summary.steps == job.config.steps:
        return "finished"
    check_checkpoints_remain(directory, summary)
    return "unfinished"


def changed_since(directory: Path, code: user_code.Digests) -> list[str]:
    """Return the user's files in which `code` differs from what a run has recorded."""
    if provenance := _newest_state(directory).get("provenance"):
        return user_code.changed_files(provenance["code"], code)
    summary = read_summary(directory)
    if summary is None or "code" not in summary.model_fields_set:
        return []
    return user_code.changed_files(summary.code, code)


def has_earlier_flow_loss(directory: Path) -> bool:
    return migration.has_earlier_flow_loss(_settings_of(directory))


def _experiment(config: RunConfig) -> dict[str, Any]:
    """Return the settings in effect, with the end of β's schedule, which follows the budget."""
    every = schema.in_effect(config).items()
    settings = {key: value for key, value in every if not key.startswith("learner.")}
    if _ANNEALED in settings:
        settings[_ANNEALED] = settings[_ANNEALED] or config.steps
    return settings


def _settings_of(directory: Path) -> Layer:
    """Prefer the checkpoint's settings, since its JSON reads much faster than the YAML."""
    tree = _newest_state(directory).get("settings")
    return flatten(tree) if tree else stored_settings.read(directory)


def _newest_state(directory: Path) -> dict[str, Any]:
    with suppress(ConfigError):  # `resume` deals with a damaged one
        return load_newest(directory / CHECKPOINTS).state
    return {}
