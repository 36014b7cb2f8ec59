"""A report's sections. Each holds methods that can be compared, and the published figures."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

import numpy as np

from rl_repr.analysis import published
from rl_repr.analysis.report import labels
from rl_repr.analysis.report.groups import Method
from rl_repr.analysis.report.references import Reference
from rl_repr.analysis.report.spelling import as_key
from rl_repr.analysis.statistics import human_normalised, relative_improvement

Suite = Literal["atari", "atari-ppo", "dmc", "other", "pretraining"]

_TITLES = {
    "atari": "Atari",
    "atari-ppo": "Atari with PPO",
    "dmc": "DMControl",
    "other": "Gymnasium tasks",
    "pretraining": "Pretraining",
}
_BEST_DMC_SCORE = 1000


@dataclass
class Section:
    """The scores in one suite at one budget. Atari with PPO's preprocessing is a separate suite.

    Attributes:
        methods: The methods, by a label that is unique in this section.
        scores: Each run's score, by that label and by task.
        references: The reference scores of the user's own tasks.
    """

    suite: Suite
    budget: int
    references: Mapping[str, Reference] = field(default_factory=dict)
    methods: dict[str, Method] = field(default_factory=dict)
    scores: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    @property
    def unit(self) -> str:
        return {"dmc": "frames", "pretraining": "updates"}.get(self.suite, "steps")

    @property
    def name(self) -> str:
        """The prefix of the section's file names. It holds no text from the user."""
        return f"{self.suite}-{self.budget}"

    @property
    def title(self) -> str:
        return f"{_TITLES[self.suite]}, {self.budget:,} {self.unit}"

    @property
    def envs(self) -> list[str]:
        return sorted({env for scores in self.scores.values() for env in scores})

    @property
    def scale(self) -> str:
        """The name of the scale that `normalised` uses."""
        names = {"dmc": "Score / 1,000", "other": "Normalised score"}
        return names.get(self.suite, "Human-normalised score")

    @property
    def settings(self) -> list[str]:
        """Sentences for a caption, with the settings that the labels leave out."""
        return labels.caption(self.methods)

    def ends(self) -> dict[str, tuple[float, float]]:
        """Return the scores that count as 0 and as 1 in each of the user's tasks that has both.

        Random play alone gives no unit, so the best method's mean then stands in for a reference.
        That says nothing if there is only one method, or if none beats random play.
        """
        found = {}
        for task, random in self.random_scores().items() if self.suite == "other" else ():
            means = [fmean(one[task]) for one in self.scores.values() if task in one]
            if (reference := self.references[task].reference) is not None:
                found[task] = random, reference
            elif len(means) > 1 and max(means) > random:
                found[task] = random, max(means)
        return found

    @property
    def published_budget(self) -> int:
        if self.suite == "dmc":
            return min(published.DMC_FRAMES, key=lambda frames: abs(frames - self.budget))
        return published.TEMPAL_STEPS if self.suite == "atari-ppo" else published.ATARI_100K_STEPS

    def published(self) -> published.Figures:
        """Return the paper's table for this suite, at the nearest published budget."""
        if self.suite == "other":
            return {}
        if self.suite == "dmc":
            return published.dmc(self.published_budget)
        table = published.tempal() if self.suite == "atari-ppo" else published.atari100k()
        return {name: one for name, one in table.items() if name not in ("random", "human")}

    def random_scores(self) -> dict[str, float]:
        """Return random play's scores. With PPO they are the TempAl paper's, as its eq. 2 needs."""
        if self.suite == "other":
            known = {task: self.references.get(task, Reference()).random for task in self.envs}
            return {task: score for task, score in known.items() if score is not None}
        found = {game: ends[0] for game, ends in published.random_and_human().items()}
        own = published.tempal()["random"] if self.suite == "atari-ppo" else {}
        return found | {game: figure.mean for game, figure in own.items()}

    def normalised(self, scores: Mapping[str, Sequence[float]]) -> dict[str, np.ndarray]:
        """Normalise the scores, and leave out the environments that have no reference scores."""
        if self.suite == "dmc":
            return {task: np.divide(runs, _BEST_DMC_SCORE) for task, runs in scores.items()}
        if self.suite == "other":
            return {
                task: (np.array(scores[task]) - zero) / (one - zero)
                for task, (zero, one) in self.ends().items()
                if task in scores
            }
        known = published.random_and_human()
        games = {game: runs for game, runs in scores.items() if game in known}
        return human_normalised(games) if games else {}

    def improvements(self) -> dict[str, dict[str, float | None]]:
        """Compute TempAl's eq. 2 by game, for each TempAl method over each matching baseline."""
        found, random = {}, self.random_scores()
        for label, method in self.methods.items():
            for other, baseline in self.methods.items():
                ours, theirs = self.scores[label], self.scores[other]
                games = sorted(ours.keys() & theirs.keys() & random.keys())
                if games and _is_baseline(baseline, of=method):
                    found[f"{label} over {other}"] = {
                        game: relative_improvement(
                            tempal=fmean(ours[game]),
                            instant=fmean(theirs[game]),
                            random=random[game],
                        )
                        for game in games
                    }
        return found


def published_improvements() -> dict[str, float | None]:
    """Compute eq. 2 for the ten games whose scores TempAl's paper prints."""
    table = published.tempal()
    return {
        game: relative_improvement(
            tempal=figure.mean,
            instant=table["instant"][game].mean,
            random=table["random"][game].mean,
        )
        for game, figure in table["TempAl"].items()
    }


def sections_of(methods: Sequence[Method], references: Mapping[str, Reference]) -> list[Section]:
    """Sort methods into sections. A long DMControl run also appears at the published budgets."""
    members: dict[tuple[Suite, int], list[Method]] = defaultdict(list)
    for method in methods:
        suite, budget = _suite(method), method.example.budget
        earlier = [frames for frames in published.DMC_FRAMES if suite == "dmc" and frames < budget]
        for end in (budget, *earlier):
            members[suite, end].append(method)

    sections = []
    for (suite, budget), candidates in sorted(members.items(), key=lambda item: item[0]):
        section, seen = Section(suite, budget, references), Counter[str]()
        candidates = _joined(candidates, budget)
        scored = {one: scores for one in candidates if (scores := _scores(one, section))}
        for method, scores in scored.items():
            among = list(scored)
            if len(among) == 1 and not method.example.name:
                # A control that is alone at its budget must not pass for the method itself.
                among = [one for one in methods if _kind(one) == _kind(method)]
            end, *others = sorted({group.budget for group in method.groups.values()})
            label = labels.label(method, among)
            label += f", on the way to {end:,}" * (end != budget) + " or more" * bool(others)
            seen[label] += 1
            unique = label if seen[label] == 1 else f"{label} [{seen[label]}]"
            section.methods[unique], section.scores[unique] = method, scores
        sections += [section] * bool(section.methods)
    return sections


def _joined(methods: Sequence[Method], budget: int) -> list[Method]:
    """Join the parts of a method whose tasks have different, longer budgets, as DrQ-v2's do."""

    def identity(method: Method) -> str:
        one = method.example
        return as_key(one.name, one.recipe, one.preset, one.version, method.changes)

    found: list[Method] = []
    for method in methods:
        for place, other in enumerate(found):
            longer = budget < min(method.example.budget, other.example.budget)
            apart = not other.groups.keys() & method.groups.keys()
            if longer and apart and identity(other) == identity(method):
                found[place] = Method(method.changes, other.groups | method.groups)
                break
        else:
            found.append(method)
    return found


def _scores(method: Method, section: Section) -> dict[str, list[float]]:
    found = {}
    for env, group in sorted(method.groups.items()):
        frames = section.budget if section.suite == "dmc" else group.frames
        if scores := [x for run in group.runs if (x := run.score_at(frames)) is not None]:
            found[env] = scores
    return found


def _kind(method: Method) -> tuple[Suite, str]:
    return _suite(method), method.example.recipe


def _suite(method: Method) -> Suite:
    example = method.example
    if example.pretrained:
        return "pretraining"
    if example.family == "atari":
        return "atari-ppo" if example.settings.get("agent.kind") in ("ppo", "tempal") else "atari"
    return "dmc" if example.family == "dmc" else "other"


def _is_baseline(baseline: Method, *, of: Method) -> bool:
    """Return whether `baseline` is plain PPO, with otherwise the same settings as TempAl's `of`."""
    branches = [one.example.settings.get("tempal.branches", "instant") for one in (baseline, of)]
    theirs, ours = (
        {key: value for key, value in one.departures.items() if not key.startswith("tempal.")}
        for one in (baseline, of)
    )
    alike = baseline.example.version == of.example.version and baseline.tuning == of.tuning
    return branches == ["instant", "ensemble"] and theirs == ours and alike
