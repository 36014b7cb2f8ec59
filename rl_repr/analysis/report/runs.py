"""What a report reads of a run directory. It needs no checkpoint, environment or user's class."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from rl_repr.errors import ConfigError
from rl_repr.recipes import documents, schema
from rl_repr.recipes.documents import Layer

_LINE = TypeAdapter(dict[str, float])
_CURVES = ("steps", "frames", "train/score", "train/games", "eval/mean")


class _Score(BaseModel):
    mean: FiniteFloat
    std: float | None = None
    returns: list[float] = []


class Summary(BaseModel):
    """The entries of `summary.json` that a report uses."""

    status: str
    recipe: str
    env: str
    seed: int
    steps: int
    frames: int
    score: _Score | None
    preset: str = "paper"
    departures: dict[str, Any] = {}
    restarts: int = 0
    resumes: list[Any] = []
    placement: dict[str, Any] = {}
    earlier_learners: list[dict[str, Any]] = []

    @property
    def learners(self) -> list[str]:
        """Each device and precision that the run has trained on, such as `cpu bf16`."""
        last = self.placement.get("roles", {}).get("learner", {})
        names = (
            " ".join(str(learner[key]) for key in ("device", "precision") if key in learner)
            for learner in (*self.earlier_learners, last)
        )
        return list(dict.fromkeys(names))


class Run(NamedTuple):
    """A finished run.

    Attributes:
        settings: Those that can change its score, by dotted key.
        lines: The scores in its metrics.
    """

    directory: str
    summary: Summary
    score: float
    settings: Layer
    lines: list[dict[str, float]]

    def score_at(self, frames: int) -> float | None:
        """The evaluation after exactly so many frames, if there was one."""
        if frames == self.summary.frames:
            return self.score
        found = (line.get("eval/mean") for line in self.lines if line.get("frames") == frames)
        return next((score for score in found if score is not None), None)


class SetApart(NamedTuple):
    """A run that counts towards nothing."""

    directory: str
    reason: str


def read_runs(directories: Iterable[Path]) -> tuple[list[Run], list[SetApart]]:
    runs, apart = [], []
    for directory in directories:
        name = os.fsencode(directory).decode(errors="replace")
        try:
            runs.append(_read(directory, name))
        except ConfigError as error:
            apart.append(SetApart(name, str(error).replace(str(directory), name)))
    return runs, apart


def _read(directory: Path, name: str) -> Run:
    summary = _summary(directory / "summary.json")
    settings = documents.flatten(documents.read(directory / "config.yaml"))
    if not isinstance(budget := settings.get("steps", summary.steps), int | float):
        raise ConfigError(f"config.yaml is damaged: steps cannot be {budget!r}.")
    if summary.status != "finished" or summary.score is None or summary.steps != budget:
        state = summary.status.replace("finished", "no final score")
        raise ConfigError(f"Unfinished ({state}), at step {summary.steps:,} of {budget:,}.")
    if settings.get("replay.beta_steps") == budget:
        settings["replay.beta_steps"] = None
    experiment = {key: value for key, value in settings.items() if schema.shapes_results(key)}
    return Run(name, summary, summary.score.mean, experiment, _lines(directory / "metrics.jsonl"))


def _summary(file: Path) -> Summary:
    try:
        return Summary.model_validate(json.loads(file.read_bytes()))
    except OSError as error:
        raise ConfigError(f"Cannot read {file.name}: {error.strerror}.") from error
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise ConfigError(f"{file.name} is damaged at {key!r}: {fault['msg']}.") from None
    except ValueError as error:
        raise ConfigError(f"{file.name} is not JSON: {error}.") from None


def _lines(file: Path) -> list[dict[str, float]]:
    """A run without metrics still has its final score."""
    try:
        texts = file.read_bytes().splitlines()
        lines = [_LINE.validate_python(json.loads(text)) for text in texts if text.strip()]
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise ConfigError(f"{file.name} is damaged. Mend it, or remove it.") from error
    return [{key: line[key] for key in _CURVES if key in line} for line in lines if "steps" in line]
