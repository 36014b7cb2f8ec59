"""Reading a run's `summary.json`, which may have been edited or damaged since it was written."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rl_repr.errors import ConfigError

FILE = "summary.json"


class _Entries(BaseModel):
    """Strict, since a run goes on with the file's own values. Other entries pass unchecked."""

    model_config = ConfigDict(strict=True, extra="allow")


class _Score(_Entries):
    mean: float = Field(allow_inf_nan=False)
    std: float | None = None
    returns: list[float] = Field([])
    episodes: int = 0


class _Learner(_Entries):
    device: str
    precision: str


class _Roles(_Entries):
    learner: _Learner | None = None


class _Placement(_Entries):
    roles: _Roles = _Roles()


class _Checkpoint(_Entries):
    steps: int = 0
    total_seconds: float = 0


class _CodeChange(_Entries):
    steps: int
    changed: list[str]
    before: str


class _Finish(_Entries):
    """Its other entries are the summary's, as they were then."""

    steps: int
    frames: int
    settings: dict[str, Any]


class Summary(_Entries):
    """The entries that any command reads."""

    status: str
    recipe: str
    env: str
    seed: int
    steps: int
    frames: int
    score: _Score | None
    preset: str = "paper"
    departures: dict[str, Any] = Field({})
    restarts: int = 0
    faults: list[Any] = Field([])
    resumes: list[Any] = Field([])
    notices: list[str] = Field([])
    placement: _Placement = _Placement()
    checkpoint: _Checkpoint = _Checkpoint()
    earlier_learners: list[_Learner] = Field([])
    earlier_finishes: list[_Finish] = Field([])
    code: dict[str, str] = Field({})
    code_from: int = 0
    code_changes: list[_CodeChange] = Field([])

    @property
    def learners(self) -> list[str]:
        """Each device and precision that the run has trained on, such as `cpu bf16`."""
        every = (*self.earlier_learners, self.placement.roles.learner)
        return list(dict.fromkeys(f"{one.device} {one.precision}" if one else "" for one in every))


def entries_of(directory: Path) -> dict[str, Any]:
    """The file's entries, unchecked."""
    try:
        entries = json.loads((directory / FILE).read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read {FILE}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{FILE} is not JSON: {error}.") from None
    if not isinstance(entries, dict):
        raise ConfigError(f"{FILE} is damaged: it holds no JSON object.")
    return entries


def checked(entries: dict[str, Any]) -> Summary:
    try:
        return Summary.model_validate(entries)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        reason = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
        raise ConfigError(f"{FILE} is damaged at {key!r}: {reason}.") from None


def read_summary(directory: Path) -> dict[str, Any]:
    """The entries that a run goes on from.

    Without any, a checkpoint is enough to write the file anew. One with a wrong entry is refused
    instead, since writing it anew would lose the others, earlier scores among them.
    """
    try:
        entries = entries_of(directory)
    except ConfigError:
        return {}
    try:
        if entries and checked(entries).status == "finished":
            _check_finish(entries)
    except ConfigError as error:
        raise ConfigError(
            f"In {directory}, {error} Mend it; or remove it, and `rl-repr resume` writes it anew "
            "from the run's checkpoint."
        ) from None
    return entries


def _check_finish(entries: dict[str, Any]) -> None:
    """A report can do without these, but `resume` prints or keeps them."""
    lacking = [key for key in ("std", "episodes", "capped") if key not in (entries["score"] or {})]
    if lacking:
        raise ConfigError(
            f"{FILE} is damaged: the run has finished, but has no score.{lacking[0]}."
        )
