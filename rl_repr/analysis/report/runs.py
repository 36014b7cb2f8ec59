"""Reads run directories for a report, which needs no checkpoint, environment or user's class."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from rl_repr import user_code
from rl_repr.errors import ConfigError
from rl_repr.recipes import schema
from rl_repr.runs import migration, stored_settings
from rl_repr.runs.migration import with_later_settings
from rl_repr.runs.summary import Summary, checked, entries_of
from rl_repr.settings.documents import Layer

EARLIER_FLOW_LOSS, UNRECORDED = "earlier flow loss", "code unrecorded"

_LINE = TypeAdapter(dict[str, float])
_CURVES = ("steps", "frames", "train/score", "train/games", "eval/mean")


class Run(NamedTuple):
    """A finished run. One that was extended is a `Run` at each budget that it finished.

    Attributes:
        settings: The settings that can change its score, by dotted key.
        lines: The scores from each line of its metrics file.
    """

    directory: str
    summary: Summary
    score: float
    settings: Layer
    lines: list[dict[str, float]]

    @property
    def code(self) -> str:
        """A name for the user's code that the run used, or "" if it used none."""
        if self.summary.code and not self.summary.code_from:
            return f"code {user_code.short_digest(self.summary.code)}"
        return UNRECORDED if user_code.named_modules(self.settings) else ""

    @property
    def marks(self) -> list[str]:
        """Notes on how the run was trained that its settings do not show."""
        return [EARLIER_FLOW_LOSS] * migration.has_earlier_flow_loss(self.settings) + [
            f"{' and '.join(change.changed)} changed at step {change.steps:,}"
            for change in self.summary.code_changes
        ]

    @property
    def version(self) -> str:
        """Runs are pooled only if this is the same."""
        stages = [change.before for change in self.summary.code_changes]
        return json.dumps(
            [self.code, self.marks, stages and [*stages, self.summary.code]], sort_keys=True
        )

    def score_at(self, frames: int) -> float | None:
        """Return the evaluation at exactly that many frames, unless another `Run` ends there."""
        if frames == self.summary.frames:
            return self.score
        if any(finish.frames == frames for finish in self.summary.earlier_finishes):
            return None
        found = (line.get("eval/mean") for line in self.lines if line.get("frames") == frames)
        return next((score for score in found if score is not None), None)


class SetApart(NamedTuple):
    """A run that is left out of the report's figures, and the reason."""

    directory: str
    reason: str


def read_runs(directories: Iterable[Path]) -> tuple[list[Run], list[SetApart]]:
    runs, apart = [], []
    for directory in directories:
        name = os.fsencode(directory).decode(errors="replace")
        try:
            for run in _read(directory, name):  # Budgets finished before an error still count.
                runs.append(run)
        except ConfigError as error:
            apart.append(SetApart(name, str(error).replace(str(directory), name)))
    return runs, apart


def _read(directory: Path, name: str) -> Iterator[Run]:
    summary, lines = checked(entries_of(directory)), _lines(directory / "metrics.jsonl")
    identity = summary.model_dump(include={"recipe", "preset", "env", "seed"})
    for finish in summary.earlier_finishes:
        then = checked({"status": "finished", **identity, **finish.model_dump()})
        so_far = [line for line in lines if line["steps"] <= finish.steps]
        yield _finished(name, then, with_later_settings(finish.settings), so_far)
    yield _finished(name, summary, stored_settings.read(directory), lines)


def _finished(name: str, summary: Summary, settings: Layer, lines: list[dict[str, float]]) -> Run:
    if not isinstance(budget := settings.get("steps", summary.steps), int | float):
        raise ConfigError(f"config.yaml is damaged: steps cannot be {budget!r}.")
    if summary.status != "finished" or summary.score is None or summary.steps != budget:
        state = summary.status.replace("finished", "no final score")
        earlier = ", ".join(f"{finish.steps:,}" for finish in summary.earlier_finishes)
        raise ConfigError(
            f"Unfinished ({state}), at step {summary.steps:,} of {budget:,}."
            + f" What it scored when it finished step {earlier} still counts." * bool(earlier)
        )
    if settings.get("replay.beta_steps") == budget:
        settings["replay.beta_steps"] = None
    experiment = {key: value for key, value in settings.items() if schema.shapes_results(key)}
    return Run(name, summary, summary.score.mean, experiment, lines)


def _lines(file: Path) -> list[dict[str, float]]:
    """Read the scores in a metrics file. If it is missing, the run still has its final score."""
    try:
        texts = file.read_bytes().splitlines()
        lines = [_LINE.validate_python(json.loads(text)) for text in texts if text.strip()]
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise ConfigError(f"{file.name} is damaged. Repair it, or remove it.") from error
    return [{key: line[key] for key in _CURVES if key in line} for line in lines if "steps" in line]
