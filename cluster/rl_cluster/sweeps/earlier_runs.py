"""Comparing the runs that a sweep's directory already holds with those that it asks for."""

from pathlib import Path

from rl_cluster.api.same_run import check_same_run, newest_state, settings_of
from rl_cluster.sweeps.grid import Job
from rl_repr import user_code
from rl_repr.remote import Place
from rl_repr.runs import migration, stored_settings
from rl_repr.runs.directory import check_checkpoints_remain, check_vacant
from rl_repr.runs.summary import read_summary


def work_left(job: Job, out: Place) -> str:
    """Return `new`, `unfinished` or `finished`. Refuse a directory with another experiment.

    A run in an object store checks its own files, since its working copy may have more of them.
    """
    directory = out / job.name
    if not (directory / stored_settings.FILE).is_file():
        if isinstance(directory, Path):
            check_vacant(directory)
        return "new"
    check_same_run(directory, summary := read_summary(directory), job.config, "sweep")
    if summary and summary.status == "finished" and summary.steps == job.config.steps:
        return "finished"
    if isinstance(directory, Path):
        check_checkpoints_remain(directory, summary)
    return "unfinished"


def changed_since(directory: Place, code: user_code.Digests) -> list[str]:
    """Return the user's files in which `code` differs from what a run has recorded."""
    if provenance := newest_state(directory).get("provenance"):
        return user_code.changed_files(provenance["code"], code)
    summary = read_summary(directory)
    if summary is None or "code" not in summary.model_fields_set:
        return []
    return user_code.changed_files(summary.code, code)


def has_earlier_flow_loss(directory: Place) -> bool:
    return migration.has_earlier_flow_loss(settings_of(directory))
