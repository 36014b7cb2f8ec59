"""Which runs are seeds of one experiment, and which experiments are one method on many games."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from rl_repr.analysis.report.runs import Run, SetApart
from rl_repr.envs import names
from rl_repr.recipes.documents import Layer

_ABSENT = "(absent)"


@dataclass(eq=False)
class Group:
    """Runs that differ only in their seeds.

    Attributes:
        departures: From the paper's settings, the budget aside.
    """

    runs: list[Run]
    departures: Layer

    def __post_init__(self) -> None:
        first = self.runs[0]
        self.recipe, self.preset = first.summary.recipe, first.summary.preset
        self.env, self.settings = first.summary.env, first.settings
        self.steps, self.frames = first.summary.steps, first.summary.frames
        self.family = names.family(self.env)
        # DMControl's tasks repeat actions differently, so they share a budget only in frames.
        self.budget = self.frames if self.family == "dmc" else self.steps

    def as_json(self) -> dict[str, Any]:
        scores = [run.score for run in self.runs]
        return {
            "recipe": self.recipe,
            "env": self.env,
            "preset": self.preset,
            "steps": self.steps,
            "frames": self.frames,
            "departures": self.departures,
            "runs": len(scores),
            "mean": fmean(scores),
            "std": stdev(scores) if len(scores) > 1 else None,
            "seeds": [run.summary.seed for run in self.runs],
            "scores": scores,
            "directories": [run.directory for run in self.runs],
        }


@dataclass(eq=False)
class Method:
    """One recipe, preset, budget and set of departures, with its group in each environment."""

    label: str
    departures: Layer
    groups: dict[str, Group]

    @property
    def example(self) -> Group:
        return next(iter(self.groups.values()))


def group_runs(runs: Iterable[Run]) -> tuple[list[Group], list[SetApart]]:
    """Of runs that share a seed too, the first counts: a copy or a rerun is no new sample."""
    alike: dict[str, dict[int, Run]] = defaultdict(dict)
    repeats = []
    for run in runs:
        summary = run.summary
        key = _key(summary.recipe, summary.preset, summary.env, summary.steps, run.settings)
        if (first := alike[key].setdefault(summary.seed, run)) is not run:
            reason = f"It repeats the settings and the seed of {first.directory}."
            repeats.append(SetApart(run.directory, reason))
    groups = []
    for _, by_seed in sorted(alike.items()):
        seeds = [by_seed[seed] for seed in sorted(by_seed)]
        recorded = seeds[0].summary.departures
        departures = {key: recorded[key] for key in recorded.keys() & seeds[0].settings.keys()}
        departures.pop("steps", None)
        groups.append(Group(seeds, dict(sorted(departures.items()))))
    _tell_apart(groups)
    return groups, repeats


def methods_of(groups: Sequence[Group]) -> list[Method]:
    """A group may serve several methods, since a paper's settings can differ by task.

    Crops are a departure on cartpole-swingup but the recipe on walker-walk, whose runs are
    therefore both `psrl` and `psrl, augmentation.crop=16`.
    """
    kinds: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        suite = group.env if group.family == "gym" else group.family
        kinds[_key(group.recipe, group.preset, suite, group.budget)].append(group)
    return [method for kind in kinds.values() for method in _variants(kind)]


def _variants(groups: Sequence[Group]) -> list[Method]:
    found: list[Method] = []
    wanted = {_key(defining := _defining(group)): defining for group in groups}
    for departures in sorted(wanted.values(), key=len):
        members = {
            group.env: group
            for group in groups
            if group.departures.keys() <= departures.keys()
            and all(group.settings.get(key, _ABSENT) == value for key, value in departures.items())
        }
        if all(members != earlier.groups for earlier in found):
            found.append(Method("", departures, members))
    served = [set(method.groups.values()) for method in found]
    methods = [
        method
        for method, own in zip(found, served, strict=True)
        if not any(own < other for other in served)
    ]
    for method in methods:
        method.label = _label(method, methods)
    return methods


def _defining(group: Group) -> Layer:
    """The departures, with the whole augmentation if they touch it, as its parts go by task."""
    if not any(key.startswith("augmentation.") for key in group.departures):
        return group.departures
    whole = {key: value for key, value in group.settings.items() if key.startswith("augmentation.")}
    return dict(sorted((group.departures | whole).items()))


def _label(method: Method, variants: Sequence[Method]) -> str:
    """A preset's name stands for the departures that all its variants share."""
    example, shown = method.example, dict(method.departures)
    if example.preset != "paper":
        differing = _differing([one.departures for one in variants])
        shown = {key: value for key, value in shown.items() if key in differing}
    parts = [
        example.recipe if example.preset == "paper" else f"{example.recipe} ({example.preset})"
    ]
    if any(key.startswith("augmentation.") for key in shown):
        amounts = {k: v for k, v in method.departures.items() if k.startswith("augmentation.")}
        shown = {key: value for key, value in shown.items() if key not in amounts}
        shown |= {key: value for key, value in amounts.items() if value} or {"augmentation": "none"}
    return ", ".join(parts + [spelt(key, value) for key, value in shown.items()])


def spelt(key: str, value: Any) -> str:
    """A setting as the command line takes it."""
    return f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}"


def _tell_apart(groups: Sequence[Group]) -> None:
    """Runs of two versions can differ although each followed its own recipe."""
    twins: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        twins[_key(group.recipe, group.preset, group.env, group.budget, group.departures)] += [
            group
        ]
    for same in twins.values():
        for key in _differing([group.settings for group in same]):
            for group in same:
                group.departures[key] = group.settings.get(key, _ABSENT)


def _differing(layers: Sequence[Layer]) -> list[str]:
    keys = sorted({key for layer in layers for key in layer})
    return [key for key in keys if len({_key(layer.get(key, _ABSENT)) for layer in layers}) > 1]


def _key(*parts: Any) -> str:
    return json.dumps(parts, sort_keys=True, default=str)
