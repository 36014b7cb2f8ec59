"""A run's `summary.json`. It may have been edited or damaged since it was written."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rl_repr.errors import ConfigError
from rl_repr.remote import Place

FILE = "summary.json"
FORMAT = 1

_KEPT_OF_A_FINISH = {"steps", "frames", "updates", "score", "weights_sha256", "departures"}
_KEPT_OF_A_FINISH |= {"restarts", "resumes", "earlier_learners"}
_KEPT_OF_A_FINISH |= {"code", "code_from", "code_changes", "dataset"}


class _Entries(BaseModel):
    """Known entries are checked strictly, and unknown ones are kept as they are."""

    model_config = ConfigDict(strict=True, extra="allow")

    def as_dict(self) -> dict[str, Any]:
        """The entries that were read or assigned. Appending to a default list does not count."""
        return self.model_dump(exclude_unset=True)


class Score(_Entries):
    mean: float = Field(allow_inf_nan=False)
    std: float | None = None
    returns: list[float] = Field([])
    episodes: int = 0


class Role(_Entries):
    """Where a worker runs and what it computes with. A replay shard has only a host and a pid."""

    device: str = ""
    threads: int = 0
    precision: str = ""
    path: str = "eager"
    renderer: str = ""
    backend: str = ""
    host: str = ""
    pid: int = 0


class Placement(_Entries):
    runtime: str = ""
    shards: int = 0
    roles: dict[str, Role] = Field({})
    metrics: str = ""


class NewestCheckpoint(_Entries):
    steps: int = 0
    seconds: float = 0
    total_seconds: float = 0


class Best(_Entries):
    """The checkpoint that scored highest. Its path is relative to the run's directory."""

    checkpoint: str
    steps: int
    weights_sha256: str
    score: Score


class Source(_Entries):
    """The checkpoint that a run took its initial weights from."""

    run: str
    steps: int
    weights_sha256: str


class Resume(_Entries):
    steps: int
    steps_lost: int


class Restart(_Entries):
    worker: str
    cause: str
    steps: int
    steps_lost: int
    updates_lost: int


class CodeChange(_Entries):
    steps: int
    changed: list[str]
    before: str


class Finish(_Entries):
    """A budget that the run finished before it was extended, with its summary's entries then."""

    steps: int
    frames: int
    settings: dict[str, Any]


class Summary(_Entries):
    """What the driver writes, and what `report`, `status`, `sweep` and `resume` read."""

    format: int = FORMAT
    status: str
    recipe: str
    preset: str = "paper"
    env: str
    seed: int
    departures: dict[str, Any] = Field({})
    steps: int
    frames: int
    updates: int = 0
    steps_per_second: float | None = None
    weights_sha256: str | None = None
    reused_encoder_sha256: str | None = None
    init: Source | None = None
    dataset: str | None = None  # the digest of the one that it pretrains on, and so has no score
    score: Score | None
    best: Best | None = None
    error: str | None = None
    warning: str | None = None
    notices: list[str] = Field([])
    bottleneck: dict[str, Any] | None = None
    placement: Placement = Field(default_factory=Placement)
    renderer: str | None = None
    checkpoint: NewestCheckpoint = NewestCheckpoint()
    restarts: int = 0
    faults: list[Restart] = Field([])
    resumes: list[Resume] = Field([])
    earlier_learners: list[Role] = Field([])
    earlier_renderers: list[dict[str, Any]] = Field([])
    earlier_finishes: list[Finish] = Field([])
    code: dict[str, str] = Field({})
    code_from: int = 0
    code_changes: list[CodeChange] = Field([])
    versions: dict[str, str] = Field({})

    @property
    def learner(self) -> Role | None:
        """The device and precision of the newest learner, once one has started."""
        role = self.placement.roles.get("learner")
        return role and Role(device=role.device, precision=role.precision)

    @property
    def learners(self) -> list[str]:
        """Each device and precision that the run has trained on, such as `cpu bf16`."""
        every = (*self.earlier_learners, self.learner)
        return list(dict.fromkeys(f"{one.device} {one.precision}" if one else "" for one in every))

    @property
    def finished_steps(self) -> list[int]:
        """Each budget that the run has finished. These checkpoints are never pruned."""
        earlier = [finish.steps for finish in self.earlier_finishes]
        return [*earlier, self.steps] if self.status == "finished" else earlier

    def as_finish(self, settings: dict[str, Any]) -> Finish:
        """All that a report needs of this finished run, given its checkpoint's flat settings."""
        kept = {key: value for key, value in self.as_dict().items() if key in _KEPT_OF_A_FINISH}
        if self.learner:
            kept["placement"] = {"roles": {"learner": self.learner.as_dict()}}
        budget = {"steps": self.steps}
        budget |= {"eval.episodes": self.score.episodes} if self.score else {}
        return Finish(**kept, settings=settings | budget)


def entries_of(directory: Place) -> dict[str, Any]:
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


def read_summary(directory: Place) -> Summary | None:
    """The summary that a run goes on from, or None if the file is missing or holds nothing.

    A checkpoint is enough to write the file anew. A file with one wrong entry is refused instead,
    because writing it anew would lose the other entries, earlier scores among them.
    """
    try:
        if not (entries := entries_of(directory)):
            return None
    except ConfigError:
        return None
    try:
        summary = checked(entries)
        # A report can do without these, but `resume` prints or keeps them.
        scored = summary.status == "finished" and not summary.dataset
        for key in ("std", "episodes", "capped") if scored else ():
            if key not in (entries["score"] or {}):
                raise ConfigError(
                    f"{FILE} is damaged: the run has finished, but has no score.{key}."
                )
    except ConfigError as error:
        raise ConfigError(
            f"In {directory}, {error} Correct it, or remove it, and `rl-repr resume` writes it "
            "anew from the run's checkpoint."
        ) from None
    return summary
