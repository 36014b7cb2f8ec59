"""Groups runs that differ only in their seeds, then joins groups into methods across games."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from rl_repr.analysis.report.runs import Run, SetApart
from rl_repr.analysis.report.spelling import ABSENT, as_key, differing
from rl_repr.analysis.report.tasks import defines_task, task_names, task_of
from rl_repr.analysis.report.versions import version_names
from rl_repr.envs import names
from rl_repr.errors import ConfigError
from rl_repr.recipes.resolution import changes_from
from rl_repr.settings.documents import Layer


@dataclass(eq=False)
class Group:
    """Runs that differ only in their seeds.

    Attributes:
        version_name: The part of a label that names their version of the code, or "".
        task: The report's name for their environment, with its arguments and wrappers.
        departures: The settings that differ from the paper's, apart from the budget.
        changes: The settings that differ from their own preset's, except the budget and `setup`.
        setup: The changes that belong to the task, and so to every method that ran on it.
    """

    runs: list[Run]
    version_name: str
    task: str
    setup: Layer = field(default_factory=dict)

    def __post_init__(self) -> None:
        first = self.runs[0]
        self.recipe, self.preset = first.summary.recipe, first.summary.preset
        self.env, self.settings = first.summary.env, first.settings
        self.steps, self.frames = first.summary.steps, first.summary.frames
        self.name = next((run.name for run in self.runs if run.name), None)
        # Code without a name has no rival, though its digest depends on the environment's module.
        self.version = first.version if self.version_name else ""
        self.family, self.pretrained = names.family(self.env), first.summary.dataset is not None
        # DMControl's tasks repeat actions differently, so they share a budget only in frames.
        self.budget = self.frames if self.family == "dmc" and not self.pretrained else self.steps
        self.departures, self.changes = self._changes_from("paper"), self._changes_from(self.preset)

    def _changes_from(self, preset: str) -> Layer:
        """Compare with today's recipe, so that runs of an older recipe show their differences."""
        settings = {key: value for key, value in sorted(self.settings.items()) if key != "steps"}
        try:
            return changes_from(self.recipe, preset, self.env, settings)
        except ConfigError:  # A later version wrote it, with an unknown recipe or task.
            recorded = self.runs[0].summary.departures
            return {key: value for key, value in settings.items() if key in recorded}

    @property
    def info(self) -> dict[str, list[float]]:
        """Each run's mean of each number in its evaluation's last `info`."""
        keys = sorted({key for run in self.runs for key in run.info})
        return {key: [run.info[key] for run in self.runs if key in run.info] for key in keys}

    def as_json(self) -> dict[str, Any]:
        scores = [run.score for run in self.runs]
        return {
            "name": self.name,
            "recipe": self.recipe,
            "env": self.env,
            "task": self.task,
            "preset": self.preset,
            "steps": self.steps,
            "frames": self.frames,
            "departures": self.departures,
            "version": self.version_name or None,
            "runs": len(scores),
            "mean": fmean(scores),
            "std": stdev(scores) if len(scores) > 1 else None,
            "info": {name: fmean(values) for name, values in self.info.items()},
            "seeds": [run.summary.seed for run in self.runs],
            "scores": scores,
            "directories": [run.directory for run in self.runs],
        }


@dataclass(eq=False)
class Method:
    """One name, recipe, preset, budget, code and set of changes, with its group in each task."""

    changes: Layer
    groups: dict[str, Group]

    @property
    def example(self) -> Group:
        return next(iter(self.groups.values()))

    @property
    def departures(self) -> Layer:
        own = self.example.setup.keys() | self.tuning.get(self.example.task, {}).keys()
        return {k: x for k, x in self.example.departures.items() if k not in own} | self.changes

    @property
    def tuning(self) -> dict[str, Layer]:
        """The further changes in each task. Only a method with a name can have any."""
        found = {
            task: {key: value for key, value in group.changes.items() if key not in self.changes}
            for task, group in self.groups.items()
        }
        return {task: own for task, own in found.items() if own}

    def has(self, key: str, value: Any) -> bool:
        return all(group.settings.get(key, ABSENT) == value for group in self.groups.values())


def group_runs(runs: Sequence[Run]) -> tuple[list[Group], list[SetApart]]:
    """Group the runs. Of those with the same seed only the first counts, as the rest repeat it."""
    alike: dict[str, dict[int, Run]] = defaultdict(dict)
    given: dict[str, set[str | None]] = defaultdict(set)
    experiments, repeats = [*map(_experiment, runs)], []
    for run, experiment in zip(runs, experiments, strict=True):
        given[experiment] |= {run.name} - {None}
    for run, experiment in zip(runs, experiments, strict=True):
        # Two names may stand for a difference that no setting shows, such as an edit to rl_repr.
        key = as_key(experiment, run.name if len(given[experiment]) > 1 else None)
        if (first := alike[key].setdefault(run.summary.seed, run)) is not run:
            reason = f"It repeats the settings and the seed of {first.directory}."
            repeats.append(SetApart(run.directory, reason))
    pools = [[seeds[seed] for seed in sorted(seeds)] for _, seeds in sorted(alike.items())]
    counted = [run for pool in pools for run in pool]
    named, tasks = version_names(counted), task_names(counted)
    groups = [Group(pool, named[pool[0].version], tasks[task_of(pool[0])]) for pool in pools]
    _tell_apart(groups)
    _separate_setups(groups)
    return groups, repeats


def _experiment(run: Run) -> str:
    one = run.summary
    return as_key(one.recipe, one.preset, one.env, one.steps, run.settings, run.version)


def methods_of(groups: Sequence[Group]) -> list[Method]:
    """Join groups into methods. A group can be in several, as a paper's settings vary by task.

    For example, crops are a change on cartpole-swingup but the default on walker-walk, whose runs
    therefore count as both `psrl` and `psrl, crop=16`.
    """
    kinds = _sorted_by(groups, "name", "recipe", "preset", "family", "budget", "version")
    methods = [method for kind in kinds for method in _tuned(kind) or _variants(kind)]
    return sorted(methods, key=lambda method: (method.example.recipe, len(method.changes)))


def _tuned(groups: Sequence[Group]) -> list[Method]:
    """Join a name's groups if it has one in each task, since methods are often tuned by task."""
    by_task = {group.task: group for group in groups}
    if groups[0].name is None or len(by_task) < len(groups):
        return []
    method = Method({}, by_task)
    method.changes = {k: x for one in groups for k, x in one.changes.items() if method.has(k, x)}
    return [method]


def _variants(groups: Sequence[Group]) -> list[Method]:
    found: list[Method] = []
    wanted = {as_key(defining := _defining(group)): defining for group in groups}
    for changes in sorted(wanted.values(), key=len):
        members = {
            group.task: group
            for group in groups
            if group.changes.keys() <= changes.keys()
            and all(group.settings.get(key, ABSENT) == value for key, value in changes.items())
        }
        if all(members != earlier.groups for earlier in found):
            found.append(Method(changes, members))
    served = [set(method.groups.values()) for method in found]
    return [
        method
        for method, own in zip(found, served, strict=True)
        if not any(own < other for other in served)
    ]


def _defining(group: Group) -> Layer:
    """Return the changes, with all of `augmentation` if any part changed, as it varies by task."""
    if not any(key.startswith("augmentation.") for key in group.changes):
        return group.changes
    whole = {key: value for key, value in group.settings.items() if key.startswith("augmentation.")}
    return dict(sorted((group.changes | whole).items()))


def _tell_apart(groups: Sequence[Group]) -> None:
    """Record differences that are no changes: in what is seen, or what an older version lacked."""
    for rivals in _sorted_by(groups, "recipe", "preset", "task", "budget"):
        # A recipe's defaults depend on the observation, so this stands for all that follows.
        if "env.observation" in differing([group.settings for group in rivals]):
            _record(rivals, "env.observation")
        for twins in _sorted_by(rivals, "version", "changes"):
            for key in differing([group.settings for group in twins]):
                _record(twins, key)


def _record(groups: Sequence[Group], key: str) -> None:
    for group in groups:
        group.departures[key] = group.changes[key] = group.settings.get(key, ABSENT)


def _separate_setups(groups: Sequence[Group]) -> None:
    """Move what a user's task needs, such as `env.keys`, out of its methods' changes."""
    for peers in _sorted_by(groups, "family", "budget"):
        compared = {
            key
            for rivals in _sorted_by(peers, "task")
            for key in differing([group.changes for group in rivals])
        }
        for group in peers:
            for key in list(group.changes):
                of_task = (group.family == "gym" or group.pretrained) and key.startswith("env.")
                needed = (of_task or key == "data.sha256") and key not in compared
                if needed or defines_task(key):
                    group.setup[key] = group.changes.pop(key)


def _sorted_by(groups: Sequence[Group], *attributes: str) -> list[list[Group]]:
    """Split the groups into lists whose members agree in those attributes."""
    found: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        found[as_key(*(getattr(group, name) for name in attributes))].append(group)
    return list(found.values())
