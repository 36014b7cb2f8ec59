"""A sweep's directory: who owns it, and how far each of its runs has come."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rl_cluster.driver.finishes import check_checkpoints_remain
from rl_cluster.driver.run_directory import check_vacant, walk
from rl_cluster.sweeps.grid import Job
from rl_repr import user_code
from rl_repr.config import RunConfig
from rl_repr.errors import ConfigError
from rl_repr.recipes import schema
from rl_repr.runs import stored_settings
from rl_repr.runs.checkpoint import CHECKPOINTS, load_newest
from rl_repr.runs.summary import read_summary
from rl_repr.settings.documents import Layer, flatten, nest

_LOCK, _STOP = ".sweep.lock", ".sweep.stop"
_ANNEALED = "replay.beta_steps"
_SECONDS_TO_END = 30  # once its runs have


@contextmanager
def owning(out: Path) -> Iterator[None]:
    lock = FileLock(out / _LOCK)
    try:
        (out / "logs").mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=1)  # `stop` may be trying it
    except Timeout:
        raise ConfigError(
            f"Another sweep is running in {out}. Wait for it, or end it with `rl-repr stop`."
        ) from None
    except OSError as error:
        raise ConfigError(f"Cannot write in {out}: {error.strerror}.") from error
    try:
        (out / _STOP).unlink(missing_ok=True)
        yield
    finally:
        lock.release()


def ask_sweeps_to_stop(root: Path) -> list[Path]:
    """Ask each sweep that is running in or under `root`, and return their directories."""
    asked = []
    for out in (folder for folder, files in walk(root) if _LOCK in files):
        try:
            FileLock(out / _LOCK).acquire(blocking=False).lock.release()
        except Timeout:
            (out / _STOP).touch()
            asked.append(out)
    return asked


def asked_to_stop(out: Path) -> bool:
    return (out / _STOP).exists()


def await_end(out: Path) -> None:
    try:
        FileLock(out / _LOCK).acquire(timeout=_SECONDS_TO_END).lock.release()
    except Timeout:
        raise ConfigError(
            f"The runs in {out} have stopped, but its sweep does not answer. If it is suspended, "
            "it will end when it wakes."
        ) from None


def work_left(job: Job, out: Path) -> str:
    """Whether the job is `new`, `unfinished` or `finished`. Another experiment there is refused."""
    directory = out / job.name
    if not (directory / "config.yaml").is_file():
        check_vacant(directory)
        return "new"
    stored_settings.check_whole(directory)
    before, summary = schema.validate(nest([_settings_of(directory)])), read_summary(directory)
    resumed = before.model_copy(update={"steps": job.config.steps}).with_schedules_of(before)
    wanted, found = _experiment(job.config), _experiment(resumed)
    if summary.get("steps", 0) > job.config.steps:
        wanted, found = {"steps": job.config.steps}, {"steps": before.steps}
    if key := next((key for key in wanted | found if wanted.get(key) != found.get(key)), None):
        settable = key != "steps" and key in wanted and found.get(key) is not None
        keep = f", or add {key}={found.get(key)} so that its runs of this recipe are alike"
        raise ConfigError(
            f"{directory} was run with {key}={found.get(key)}, but this sweep asks for "
            f"{wanted.get(key)}. Choose another --out{keep * settable}."
        )
    if summary.get("status") == "finished" and summary["steps"] == job.config.steps:
        return "finished"
    check_checkpoints_remain(directory, summary)
    return "unfinished"


def changed_since(directory: Path, code: user_code.Digests) -> list[str]:
    """The user's files in which `code` differs from what a run has recorded."""
    recorded = _newest_state(directory).get("provenance") or read_summary(directory)
    return user_code.changed_files(recorded.get("code", code), code)


def has_earlier_flow_loss(directory: Path) -> bool:
    return stored_settings.has_earlier_flow_loss(_settings_of(directory))


def _experiment(config: RunConfig) -> dict[str, Any]:
    """The settings in effect, with the end of β's schedule spelt out, as it follows the budget."""
    every = schema.in_effect(config).items()
    settings = {key: value for key, value in every if not key.startswith("learner.")}
    if _ANNEALED in settings:
        settings[_ANNEALED] = settings[_ANNEALED] or config.steps
    return settings


def _settings_of(directory: Path) -> Layer:
    """A checkpoint's JSON reads much faster than the YAML."""
    tree = _newest_state(directory).get("settings")
    return flatten(tree) if tree else stored_settings.read(directory)


def _newest_state(directory: Path) -> dict[str, Any]:
    with suppress(ConfigError):  # `resume` deals with a damaged one
        return load_newest(directory / CHECKPOINTS).state
    return {}
