"""Groups runs that differ only in their seeds, then joins groups into methods across games."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from rl_repr.analysis.report.runs import Run, SetApart
from rl_repr.analysis.report.versions import version_names
from rl_repr.envs import names
from rl_repr.errors import ConfigError
from rl_repr.recipes.resolution import changes_from
from rl_repr.settings.documents import Layer

_ABSENT = "(absent)"


@dataclass(eq=False)
class Group:
    """Runs that differ only in their seeds.

    Attributes:
        version_name: The part of a label that names their version of the code, or "".
        departures: The settings that differ from the paper's, apart from the budget.
        changes: The settings that differ from their own preset's, apart from the budget.
    """

    runs: list[Run]
    version_name: str

    def __post_init__(self) -> None:
        first = self.runs[0]
        self.recipe, self.preset = first.summary.recipe, first.summary.preset
        self.env, self.settings = first.summary.env, first.settings
        self.steps, self.frames = first.summary.steps, first.summary.frames
        self.version = first.version
        self.family = names.family(self.env)
        # DMControl's tasks repeat actions differently, so they share a budget only in frames.
        self.budget = self.frames if self.family == "dmc" else self.steps
        self.departures, self.changes = self._changes_from("paper"), self._changes_from(self.preset)

    def _changes_from(self, preset: str) -> Layer:
        """Compare with today's recipe, so that runs of an older recipe show their differences."""
        settings = {key: value for key, value in sorted(self.settings.items()) if key != "steps"}
        try:
            return changes_from(self.recipe, preset, self.env, settings)
        except ConfigError:  # A later version wrote it, with an unknown recipe or task.
            recorded = self.runs[0].summary.departures
            return {key: value for key, value in settings.items() if key in recorded}

    def as_json(self) -> dict[str, Any]:
        scores = [run.score for run in self.runs]
        return {
            "recipe": self.recipe,
            "env": self.env,
            "preset": self.preset,
            "steps": self.steps,
            "frames": self.frames,
            "departures": self.departures,
            "version": self.version_name or None,
            "runs": len(scores),
            "mean": fmean(scores),
            "std": stdev(scores) if len(scores) > 1 else None,
            "seeds": [run.summary.seed for run in self.runs],
            "scores": scores,
            "directories": [run.directory for run in self.runs],
        }


@dataclass(eq=False)
class Method:
    """One recipe, preset, budget, code and set of changes, with its group in each environment."""

    label: str
    changes: Layer
    groups: dict[str, Group]

    @property
    def example(self) -> Group:
        return next(iter(self.groups.values()))

    @property
    def departures(self) -> Layer:
        return self.example.departures | self.changes


def group_runs(runs: Sequence[Run]) -> tuple[list[Group], list[SetApart]]:
    """Group the runs. Of those with the same seed only the first counts, as the rest repeat it."""
    alike: dict[str, dict[int, Run]] = defaultdict(dict)
    repeats = []
    for run in runs:
        summary = run.summary
        key = _key(
            summary.recipe, summary.preset, summary.env, summary.steps, run.settings, run.version
        )
        if (first := alike[key].setdefault(summary.seed, run)) is not run:
            reason = f"It repeats the settings and the seed of {first.directory}."
            repeats.append(SetApart(run.directory, reason))
    pools = [[seeds[seed] for seed in sorted(seeds)] for _, seeds in sorted(alike.items())]
    named = version_names([run for pool in pools for run in pool])
    groups = [Group(pool, named[pool[0].version]) for pool in pools]
    _tell_apart(groups)
    return groups, repeats


def methods_of(groups: Sequence[Group]) -> list[Method]:
    """Join groups into methods. A group can be in several, as a paper's settings vary by task.

    For example, crops are a change on cartpole-swingup but the default on walker-walk, whose runs
    therefore count as both `psrl` and `psrl, augmentation.crop=16`.
    """
    kinds: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        suite = group.env if group.family == "gym" else group.family
        kinds[_key(group.recipe, group.preset, suite, group.budget, group.version)].append(group)
    return [method for kind in kinds.values() for method in _variants(kind)]


def _variants(groups: Sequence[Group]) -> list[Method]:
    found: list[Method] = []
    wanted = {_key(defining := _defining(group)): defining for group in groups}
    for changes in sorted(wanted.values(), key=len):
        members = {
            group.env: group
            for group in groups
            if group.changes.keys() <= changes.keys()
            and all(group.settings.get(key, _ABSENT) == value for key, value in changes.items())
        }
        if all(members != earlier.groups for earlier in found):
            found.append(Method("", changes, members))
    served = [set(method.groups.values()) for method in found]
    methods = [
        method
        for method, own in zip(found, served, strict=True)
        if not any(own < other for other in served)
    ]
    for method in methods:
        method.label = _label(method)
    return methods


def _defining(group: Group) -> Layer:
    """Return the changes, with all of `augmentation` if any part changed, as it varies by task."""
    if not any(key.startswith("augmentation.") for key in group.changes):
        return group.changes
    whole = {key: value for key, value in group.settings.items() if key.startswith("augmentation.")}
    return dict(sorted((group.changes | whole).items()))


def _label(method: Method) -> str:
    example, shown = method.example, dict(method.changes)
    parts = [
        example.recipe if example.preset == "paper" else f"{example.recipe} ({example.preset})"
    ]
    if any(key.startswith("augmentation.") for key in shown):
        amounts = {k: v for k, v in method.changes.items() if k.startswith("augmentation.")}
        shown = {key: value for key, value in shown.items() if key not in amounts}
        shown |= {key: value for key, value in amounts.items() if value} or {"augmentation": "none"}
    parts += [spelt(key, value) for key, value in shown.items()]
    return ", ".join(filter(None, [*parts, example.version_name]))


def spelt(key: str, value: Any) -> str:
    """Write a setting as the command line takes it."""
    return f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}"


def _tell_apart(groups: Sequence[Group]) -> None:
    """Record the settings in which groups differ because an older version lacked them."""
    twins: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        place = (group.recipe, group.preset, group.env, group.budget, group.version)
        twins[_key(*place, group.changes)].append(group)
    for same in twins.values():
        for key in _differing([group.settings for group in same]):
            for group in same:
                group.departures[key] = group.changes[key] = group.settings.get(key, _ABSENT)


def _differing(layers: Sequence[Layer]) -> list[str]:
    keys = sorted({key for layer in layers for key in layer})
    return [key for key in keys if len({_key(layer.get(key, _ABSENT)) for layer in layers}) > 1]


def _key(*parts: Any) -> str:
    return json.dumps(parts, sort_keys=True, default=str)
