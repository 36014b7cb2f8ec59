"""The tables of a report."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from rl_repr.analysis import published
from rl_repr.analysis.report import labels
from rl_repr.analysis.report.formats import Cell, Number, Table, file_stems
from rl_repr.analysis.report.groups import Group
from rl_repr.analysis.report.references import Reference
from rl_repr.analysis.report.runs import SetApart
from rl_repr.analysis.report.sections import Section, published_improvements
from rl_repr.analysis.report.spelling import spelt
from rl_repr.analysis.report.versions import Version
from rl_repr.analysis.statistics import Estimate, aggregates, probability_of_improvement

_SOURCES = {
    "atari": "Table 1 of the PSRL paper (Choi et al.), but SR-SPR's and BBF's are from the BBF "
    "paper (Schwarzer et al.), whose BBF has a replay ratio of 8",
    "atari-ppo": "Table II of the TempAl paper (Ermolov et al.), where instant is plain PPO",
    "dmc": "the authors' runs for DrQ-v2 (Yarats et al.), some of which end at 980,000 frames, and "
    "otherwise from Table 2 of the PSRL paper (Choi et al.)",
}
_AS_PUBLISHED = ",.10g"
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

    @property
    def extent(self) -> str:
        return f"{len(self.envs)} environment" + "s" * (len(self.envs) > 1)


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
    elif section.suite == "other":
        given = {
            task: x for task, one in section.references.items() if (x := one.reference) is not None
        }
        references = {"Random": section.random_scores(), "Reference": given}
    beside = {
        name: {env: published.Figure(score) for env, score in scores.items()}
        for name, scores in references.items()
    }
    beside |= {_credited(name, section): figures for name, figures in theirs.items()}
    style = None if section.suite == "other" else _AS_PUBLISHED
    title = f"Final scores: {section.title}"
    table = _side_by_side(f"{section.name}-scores", title, section.scores, beside, style)
    table.notes += [*section.settings, *labels.added_parts(section.methods)]
    if section.suite == "other":
        table.notes += _measurements(section)
    if theirs:
        table.notes.append(f"Published figures are from {_SOURCES[section.suite]}.")
    if section.suite.startswith("atari"):
        own = ", or that paper's own random score" * (section.suite == "atari-ppo")
        table.notes.append(f"Random and human scores are DQN Zoo's{own}.")
    if theirs and section.published_budget != section.budget:
        table.notes.append("Their budget is another, so they do not compare with these runs.")
    if section.suite == "dmc" and section.published_budget == 500_000:
        table.notes.append("Published PSRL takes each task's best of three augmentations.")
    return table


def info_tables(section: Section) -> Iterator[Table]:
    """Yield a table for each number in the last `info` of the final evaluation's episodes."""
    ended = {k: one for k, one in section.methods.items() if one.example.budget == section.budget}
    infos = {k: {task: x.info for task, x in one.groups.items()} for k, one in ended.items()}
    names = {name for tasks in infos.values() for info in tasks.values() for name in info}
    for name, stem in file_stems(names).items():
        ours = {
            label: {task: info[name] for task, info in tasks.items() if name in info}
            for label, tasks in infos.items()
        }
        title = f"Mean {name} at the end of an evaluation episode: {section.title}"
        table = _side_by_side(f"{section.name}-info-{stem}", title, ours, {})
        table.notes += section.settings
        yield table


def reference_table(references: Mapping[str, Reference]) -> Table:
    """List the scores in a form that `--references` reads, so that they are measured only once."""
    rows: list[list[Cell]] = [
        [
            task,
            *(None if score is None else Number(score) for score in (one.random, one.reference)),
            f"measured over {one.games:,} episodes" if one.games else "given",
        ]
        for task, one in references.items()
    ]
    header = ["Environment", "Random", "Reference", "Source of random"]
    return Table("reference-scores", "Reference scores", header, rows)


def scale_notes(section: Section, envs: Sequence[str]) -> list[str]:
    """Say what 0 and 1 mean in the user's own tasks."""
    if section.suite != "other":
        return []
    lacking = [task for task in envs if section.references[task].reference is None]
    if not lacking:
        return ["0 is random play and 1 is the reference score."]
    best = "the best method's mean"
    if len(lacking) < len(envs):
        best = f"the reference score, or on {', '.join(lacking)} {best}"
    return [f"0 is random play and 1 is {best}, so these values compare only the methods here."]


def unscaled_notes(section: Section) -> Iterator[str]:
    """Say why tasks are left out of the aggregates, if the user gave or asked for references."""
    if section.suite != "other" or not section.references:
        return
    ends, random = section.ends(), section.random_scores()
    for task in (task for task in section.envs if task not in ends):
        if task not in random:
            yield f"{task} is in no aggregate, because it has no random score."
        else:
            several = sum(task in scores for scores in section.scores.values()) > 1
            cause = "no method beats random play" if several else "only one method ran on it"
            yield f"{task} is in no aggregate, because it has no reference score and {cause}."


def _measurements(section: Section) -> list[str]:
    counts = {task: section.references[task].games for task in section.random_scores()}
    if not (measured := [task for task, games in counts.items() if games]):
        return []
    where = f" on {', '.join(measured)}" * (len(measured) < len(counts))
    return [f"Random play{where} was measured over {counts[measured[0]]:,} episodes."]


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
        rows.append(
            [label, runs, *(estimate_cell(found.get(x)) for x in ("mean", "median", "iqm"))]
        )
    notes = [f"Over {', '.join(comparison.envs)}.", *scale_notes(section, comparison.envs)]
    notes += [*unscaled_notes(section), *caveats(list(counts.values()))]
    if any(len(set(seeds)) > 1 for seeds in counts.values()):
        notes.append("The IQM pools runs, so environments with more seeds weigh more in it.")
    if section.suite == "atari-ppo":
        notes.append("The scale is DQN Zoo's, whose random scores differ from the TempAl paper's.")
    if comparison.published:
        notes.append("Published means give no IQM and no interval.")
    title = f"{section.scale} in {comparison.extent}: {section.title}"
    header = ["Method", "Runs", "Mean", "Median", "IQM"]
    return Table(comparison.name, title, header, rows, notes + section.settings, across="Statistic")


def improvement_chances(section: Section) -> Iterator[Table]:
    rows: list[list[Cell]] = []
    counts = []
    for (label, ours), (other, theirs) in combinations(section.scores.items(), 2):
        own, others = (section.methods[name].groups for name in (label, other))
        if shared := [env for env in ours if env in theirs and own[env] is not others[env]]:
            chance = probability_of_improvement(of={env: ours[env] for env in shared}, over=theirs)
            rows.append([label, other, Number(len(shared), ","), estimate_cell(chance)])
            counts.append([len(side[env]) for side in (ours, theirs) for env in shared])
    if rows:
        meaning = "The chance that X's run beats Y's, over the environments where they differ."
        yield Table(
            f"{section.name}-probability",
            f"Probability of improvement: {section.title}",
            ["X", "Y", "Environments", "Probability"],
            rows,
            [meaning, *caveats(counts)],
        )


def relative_improvements(section: Section) -> dict[str, dict[str, float | None]]:
    """Return our improvements, and on Atari the published ones, or nothing if we have none."""
    ours = section.improvements()
    if section.suite == "other":
        return ours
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
            own = {task: x.setup | method.tuning.get(task, {}) for task, x in method.groups.items()}
            parts = [_words(method.departures)]
            parts += [f"on {task}: {_words(one)}" for task, one in own.items() if one]
            recipe, preset = method.example.recipe, method.example.preset
            rows.append(
                [section.title, label, recipe, preset, "; ".join(filter(None, parts)) or "none"]
            )
    header = [
        "Section",
        "Method",
        "Recipe",
        "Preset",
        "Departures from the paper, besides the budget",
    ]
    return Table("methods", "Methods", header, rows)


def _words(settings: Mapping[str, object]) -> str:
    return " ".join(spelt(*setting) for setting in settings.items())


def run_table(groups: Sequence[Group]) -> Table:
    rows: list[list[Cell]] = []
    for task, run in ((group.task, run) for group in groups for run in group.runs):
        summary = run.summary
        assert summary.score is not None
        rows.append(
            [
                *(run.directory, summary.recipe, task),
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
    name: str,
    title: str,
    ours: Mapping[str, Mapping[str, list[float]]],
    theirs: published.Figures,
    style: str | None = _AS_PUBLISHED,
) -> Table:
    """Tabulate our runs beside other figures, which by default keep the digits they came with."""
    envs = sorted({env for scores in ours.values() for env in scores})
    theirs = {label: one for label, one in theirs.items() if one.keys() & envs}
    rows: list[list[Cell]] = []
    for env in envs:
        own = [_over_seeds(one[env]) if env in one else None for one in ours.values()]
        figures = (one.get(env) for one in theirs.values())
        rows.append([env, *own, *(x and Number(x.mean, style, x.std) for x in figures)])
    lone = any(len(runs) == 1 for scores in ours.values() for runs in scores.values())
    header, notes = ["Environment", *ours, *theirs], [_OURS] + [_ONE_SEED] * lone
    return Table(name, title, header, rows, notes, across="Method")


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


def estimate_cell(found: Estimate | None) -> Number | None:
    return found and Number(found.value, low=found.low, high=found.high, least=3)


def caveats(seeds: Sequence[Sequence[int]]) -> list[str]:
    """Return notes on the intervals, given each row's number of runs in each environment."""
    fewest = [min(counts) for counts in seeds]
    notes = [_INTERVALS] * (max(fewest) > 1) + [_ONE_SEED] * (1 in fewest)
    return notes + ["With under five seeds they are too narrow."] * any(1 < n < 5 for n in fewest)
