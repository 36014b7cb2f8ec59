"""Reads run directories for a report, which needs no checkpoint, environment or user's class."""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from rl_repr import user_code
from rl_repr.analysis import sweep_names
from rl_repr.errors import ConfigError
from rl_repr.recipes import schema
from rl_repr.remote import Place
from rl_repr.runs import migration, probes, stored_settings
from rl_repr.runs.migration import with_later_settings
from rl_repr.runs.probes import Probe
from rl_repr.runs.summary import Summary, checked, entries_of
from rl_repr.settings.documents import Layer

EARLIER_FLOW_LOSS, UNRECORDED = "earlier flow loss", "code unrecorded"

_LINE = TypeAdapter(dict[str, float])
_ALWAYS_READ = {"steps", "frames", "pretraining/updates", "train/score", "train/games", "eval/mean"}


class Run(NamedTuple):
    """A finished run. One that was extended is a `Run` at each budget that it finished.

    Attributes:
        score: NaN for a run that pretrained.
        settings: The settings that can change its score, by dotted key.
        lines: The scores, and the metrics that were asked for, from its metrics file.
        logged: The names of all the metrics in that file.
        name: Its `name` setting, or else its sweep's name for the method.
        probes: Those of its final weights.
    """

    directory: str
    summary: Summary
    score: float
    settings: Layer
    lines: list[dict[str, float]]
    logged: frozenset[str] = frozenset()
    name: str | None = None
    probes: Sequence[Probe] = ()

    @property
    def info(self) -> dict[str, float]:
        """The final evaluation's mean of each number in the episodes' last `info`."""
        found = getattr(self.summary.score, "info", None)
        entries = found.items() if isinstance(found, dict) else ()
        return {key: x for key, x in entries if isinstance(x, int | float) and math.isfinite(x)}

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


def read_runs(
    directories: Iterable[Place], wanted: Callable[[str], bool]
) -> tuple[list[Run], list[SetApart]]:
    """Read the runs. Only scores and `wanted` metrics are kept, since a sweep logs millions."""
    runs, apart = [], []
    for directory in directories:
        name = os.fsencode(str(directory)).decode(errors="replace")
        in_sweep = sweep_names.name_of(directory)
        try:
            probed = probes.read_all(directory) if isinstance(directory, Path) else []
        except ConfigError as error:
            apart.append(SetApart(f"{name}/{probes.FOLDER}", str(error)))
            probed = []
        try:
            # Budgets that were finished before an error still count.
            for run in _read(directory, name, wanted):
                own = [x for x in probed if x.weights_sha256 == run.summary.weights_sha256]
                runs.append(run._replace(name=run.name or in_sweep, probes=own))
        except ConfigError as error:
            apart.append(SetApart(name, str(error).replace(str(directory), name)))
    return runs, apart


def _read(directory: Place, name: str, wanted: Callable[[str], bool]) -> Iterator[Run]:
    summary, whole = checked(entries_of(directory)), _lines(directory / "metrics.jsonl")
    logged = frozenset(key for line in whole for key in line)
    kept = _ALWAYS_READ.union(filter(wanted, logged))
    lines = [
        {key: x for key, x in line.items() if key in kept and math.isfinite(x)} for line in whole
    ]
    identity = summary.model_dump(include={"recipe", "preset", "env", "seed"})
    for finish in summary.earlier_finishes:
        then = checked({"status": "finished", **identity, **finish.model_dump()})
        so_far = [line for line in lines if line["steps"] <= finish.steps]
        yield _finished(name, then, with_later_settings(finish.settings), so_far, logged)
    yield _finished(name, summary, stored_settings.read(directory), lines, logged)


def _finished(
    name: str,
    summary: Summary,
    settings: Layer,
    lines: list[dict[str, float]],
    logged: frozenset[str],
) -> Run:
    if not isinstance(budget := settings.get("steps", summary.steps), int | float):
        raise ConfigError(f"config.yaml is damaged: steps cannot be {budget!r}.")
    whole = summary.score is not None or summary.dataset is not None
    if summary.status != "finished" or not whole or summary.steps != budget:
        state = summary.status.replace("finished", "no final score")
        earlier = ", ".join(f"{finish.steps:,}" for finish in summary.earlier_finishes)
        raise ConfigError(
            f"Unfinished ({state}), at step {summary.steps:,} of {budget:,}."
            + f" What it scored when it finished step {earlier} still counts." * bool(earlier)
        )
    if settings.get("replay.beta_steps") == budget:
        settings["replay.beta_steps"] = None
    experiment = {key: value for key, value in settings.items() if schema.shapes_results(key)}
    method = None if settings.get("name") is None else str(settings["name"]).strip()
    score = summary.score.mean if summary.score else math.nan
    return Run(name, summary, score, experiment, lines, logged, method or None)


def _lines(file: Place) -> list[dict[str, float]]:
    """Read a metrics file. If it is missing, the run still has its final score."""
    try:
        texts = file.read_bytes().splitlines()
        lines = [_LINE.validate_python(json.loads(text)) for text in texts if text.strip()]
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise ConfigError(f"{file.name} is damaged. Repair it, or remove it.") from error
    return [line for line in lines if math.isfinite(line.get("steps", math.nan))]
