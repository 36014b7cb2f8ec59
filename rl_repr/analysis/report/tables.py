"""The tables of a report."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from rl_repr.analysis import published
from rl_repr.analysis.report.formats import Cell, Number, Table
from rl_repr.analysis.report.groups import Group, spelt
from rl_repr.analysis.report.runs import SetApart
from rl_repr.analysis.report.sections import Section, published_improvements
from rl_repr.analysis.report.versions import Version
from rl_repr.analysis.statistics import Estimate, aggregates, probability_of_improvement

_SOURCES = {
    "atari": "Table 1 of the PSRL paper (Choi et al.)",
    "atari-ppo": "Table II of the TempAl paper (Ermolov et al.), where instant is plain PPO",
    "dmc": "Table 2 of the PSRL paper (Choi et al.)",
}
_OURS = "Mean ± sample standard deviation over seeds, and their number in parentheses."
_INTERVALS = "Brackets hold 95% intervals, from seeds drawn again within each environment."
_ONE_SEED = "One seed is a sanity check: it has no spread or interval, and ranks nothing."


class Comparison(NamedTuple):
    """The methods that have scores in every one of a set of environments.

    Attributes:
        scores: The normalised scores, by method and environment.
        estimates: The `aggregates` of those scores, by method.
        published: The `mean` and `median` of each published method.
    """

    name: str
    envs: list[str]
    scores: dict[str, dict[str, np.ndarray]]
    estimates: dict[str, dict[str, Estimate]]
    published: dict[str, dict[str, Estimate]]


def comparisons(section: Section) -> Iterator[Comparison]:
    """Yield a comparison for each set of games, since an aggregate depends on its games."""
    ours = {label: section.normalised(scores) for label, scores in section.scores.items()}
    theirs = {
        _credited(name, section): section.normalised({env: [x.mean] for env, x in one.items()})
        for name, one in section.published().items()
    }
    sets = {tuple(scores) for scores in ours.values() if scores}
    for number, envs in enumerate(sorted(sets, key=lambda envs: (-len(envs), envs)), start=1):
        scores, means = _covering(ours, envs), _covering(theirs, envs)
        yield Comparison(
            f"{section.name}-aggregates" + f"-{number}" * (number > 1),
            list(envs),
            scores,
            {label: aggregates(one) for label, one in scores.items()},
            # An IQM needs every run's score, which the papers do not give.
            {
                name: {key: x for key, x in aggregates(one).items() if key != "iqm"}
                for name, one in means.items()
            },
        )


def score_table(section: Section) -> Table:
    theirs, references = section.published(), dict[str, Mapping[str, float]]()
    if section.suite.startswith("atari"):
        human = {game: ends[1] for game, ends in published.random_and_human().items()}
        references = {"Random": section.random_scores(), "Human": human}
    beside = {
        name: {env: published.Figure(score) for env, score in scores.items()}
        for name, scores in references.items()
    }
    beside |= {_credited(name, section): figures for name, figures in theirs.items()}
    table = _side_by_side(f"{section.name}-scores", section.title, section.scores, beside)
    if theirs:
        table.notes.append(f"Published figures are from {_SOURCES[section.suite]}.")
    if references:
        own = ", or that paper's own random score" * (section.suite == "atari-ppo")
        table.notes.append(f"Random and human scores are DQN Zoo's{own}.")
    if theirs and section.published_budget != section.budget:
        table.notes.append("Their budget is another, so they do not compare with these runs.")
    if section.suite == "dmc" and section.published_budget == 500_000:
        table.notes.append("Published PSRL takes each task's best of three augmentations.")
    return table


def ablation_tables(section: Section) -> Iterator[Table]:
    """Yield PSRL's Tables 3 and 4, if the runs vary the same settings as those tables."""
    if (section.suite, section.budget) != ("dmc", 500_000):
        return
    studies = {"loss": (3, "objectives.psrl.terms"), "augmentation": (4, "augmentation.crop")}
    psrl = {k: one for k, one in section.methods.items() if one.example.recipe == "psrl"}
    for study, (number, key) in studies.items():
        if len({one.departures.get(key) for one in psrl.values()}) > 1:
            theirs = {f"{k} (published)": x for k, x in published.psrl_ablation(study).items()}
            ours = {label: section.scores[label] for label in psrl}
            table = _side_by_side(f"{section.name}-{study}", f"PSRL by {study}", ours, theirs)
            table.notes.append(f"Published figures are from Table {number} of the PSRL paper.")
            if study == "loss":
                table.notes.append(
                    "Those have no augmentation, and so compare with augmentation=none. Its C+T+P "
                    "alone repeats each task's best augmentation; without any, see Table 4."
                )
            yield table


def aggregate_table(section: Section, comparison: Comparison) -> Table:
    rows: list[list[Cell]] = []
    counts = {label: [*map(len, one.values())] for label, one in comparison.scores.items()}
    for label, found in (comparison.estimates | comparison.published).items():
        runs = Number(sum(counts[label]), ",") if label in counts else None
        rows.append([label, runs, *(_estimate(found.get(x)) for x in ("mean", "median", "iqm"))])
    notes = [f"Over {', '.join(comparison.envs)}.", *_caveats(list(counts.values()))]
    if any(len(set(seeds)) > 1 for seeds in counts.values()):
        notes.append("The IQM pools runs, so environments with more seeds weigh more in it.")
    if section.suite == "atari-ppo":
        notes.append("The scale is DQN Zoo's, whose random scores differ from the TempAl paper's.")
    if comparison.published:
        notes.append("Published means give no IQM and no interval.")
    title = f"{section.scale} in {len(comparison.envs)} environment(s): {section.title}"
    return Table(comparison.name, title, ["Method", "Runs", "Mean", "Median", "IQM"], rows, notes)


def improvement_chances(section: Section) -> Iterator[Table]:
    rows: list[list[Cell]] = []
    counts = []
    for (label, ours), (other, theirs) in combinations(section.scores.items(), 2):
        own, others = (section.methods[name].groups for name in (label, other))
        if shared := [env for env in ours if env in theirs and own[env] is not others[env]]:
            chance = probability_of_improvement(of={env: ours[env] for env in shared}, over=theirs)
            rows.append([label, other, Number(len(shared), ","), _estimate(chance)])
            counts.append([len(side[env]) for side in (ours, theirs) for env in shared])
    if rows:
        meaning = "The chance that X's run beats Y's, over the environments where they differ."
        yield Table(
            f"{section.name}-probability",
            f"Probability of improvement: {section.title}",
            ["X", "Y", "Environments", "Probability"],
            rows,
            [meaning, *_caveats(counts)],
        )


def relative_improvements(section: Section) -> dict[str, dict[str, float | None]]:
    """Return our improvements followed by the published ones, or nothing if we have none."""
    ours = section.improvements()
    return ours and ours | {_credited("TempAl", section): published_improvements()}


def relative_improvement_table(
    section: Section, columns: Mapping[str, Mapping[str, float | None]]
) -> Table:
    rows: list[list[Cell]] = []
    for game in sorted({game for gains in columns.values() for game in gains}):
        gains = (one.get(game) for one in columns.values())
        rows.append([game, *(None if gain is None else Number(gain, "+z.0%") for gain in gains)])
    notes = [
        "TempAl's eq. 2: (TempAl − random) / (PPO − random) − 1, of the means over seeds.",
        "Where PPO equals random play a gain shows as 100%, as in the paper. Where it is worse "
        "the sign would be wrong, and the cell is empty.",
    ]
    title = f"Relative improvement: {section.title}"
    return Table(f"{section.name}-relative", title, ["Game", *columns], rows, notes)


def method_table(sections: Sequence[Section]) -> Table:
    rows: list[list[Cell]] = []
    for section in sections:
        for label, method in section.methods.items():
            departures = " ".join(spelt(*setting) for setting in method.departures.items())
            rows.append([section.title, label, method.example.preset, departures or "none"])
    header = ["Section", "Method", "Preset", "Departures from the paper, besides the budget"]
    return Table("methods", "Methods", header, rows)


def run_table(groups: Sequence[Group]) -> Table:
    rows: list[list[Cell]] = []
    for run in (run for group in groups for run in group.runs):
        summary = run.summary
        assert summary.score is not None
        rows.append(
            [
                *(run.directory, summary.recipe, summary.env),
                *(Number(summary.seed, "d"), Number(summary.steps, ",")),
                Number(run.score, std=summary.score.std),
                Number(len(summary.score.returns), ","),
                ", ".join(summary.learners),
                Number(summary.restarts + len(summary.resumes), ","),
            ]
        )
    header = ["Directory", "Recipe", "Environment", "Seed", "Steps", "Score", "Games", "Learner"]
    notes = ["Scores are mean ± standard deviation over games. A break is a restart or a resume."]
    return Table("runs", "Runs", [*header, "Breaks"], rows, notes)


def version_table(versions: Sequence[Version]) -> Table:
    rows: list[list[Cell]] = [
        [one.name, one.reason, ", ".join(one.directories)] for one in versions
    ]
    note = "Runs of different versions are never pooled, whatever their settings."
    return Table("versions", "Versions of the code", ["Version", "Reason", "Runs"], rows, [note])


def set_apart_table(apart: Sequence[SetApart]) -> Table:
    rows: list[list[Cell]] = [list(one) for one in apart]
    return Table("set-apart", "Runs that count towards nothing", ["Directory", "Reason"], rows)


def _side_by_side(
    name: str, title: str, ours: Mapping[str, Mapping[str, list[float]]], theirs: published.Figures
) -> Table:
    envs = sorted({env for scores in ours.values() for env in scores})
    theirs = {label: one for label, one in theirs.items() if one.keys() & envs}
    rows: list[list[Cell]] = []
    for env in envs:
        own = [_over_seeds(one[env]) if env in one else None for one in ours.values()]
        figures = (one.get(env) for one in theirs.values())
        rows.append([env, *own, *(x and Number(x.mean, ",.10g", x.std) for x in figures)])
    lone = any(len(runs) == 1 for scores in ours.values() for runs in scores.values())
    return Table(name, title, ["Environment", *ours, *theirs], rows, [_OURS] + [_ONE_SEED] * lone)


def _over_seeds(scores: Sequence[float]) -> Number:
    return Number(fmean(scores), std=stdev(scores) if scores[1:] else None, runs=len(scores))


def _credited(name: str, section: Section) -> str:
    marks = ["published"] + ["model-based"] * (name in published.MODEL_BASED)
    if section.published_budget != section.budget:
        marks.append(f"{section.published_budget:,} {section.unit}")
    return f"{name} ({', '.join(marks)})"


def _covering(
    methods: Mapping[str, Mapping[str, np.ndarray]], envs: Sequence[str]
) -> dict[str, dict[str, np.ndarray]]:
    whole = {label: one for label, one in methods.items() if one.keys() >= set(envs)}
    return {label: {env: one[env] for env in envs} for label, one in whole.items()}


def _estimate(found: Estimate | None) -> Number | None:
    return found and Number(found.value, low=found.low, high=found.high, least=3)


def _caveats(seeds: Sequence[Sequence[int]]) -> list[str]:
    """Return notes on the intervals, given each row's number of runs in each environment."""
    fewest = [min(counts) for counts in seeds]
    notes = [_INTERVALS] * (max(fewest) > 1) + [_ONE_SEED] * (1 in fewest)
    return notes + ["With under five seeds they are too narrow."] * any(1 < n < 5 for n in fewest)
