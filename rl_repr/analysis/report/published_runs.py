"""Compares methods on Atari-100k with those whose every run is published."""

from collections.abc import Iterator
from functools import cache

from rl_repr.analysis import published
from rl_repr.analysis.report.formats import Cell, Number, Table
from rl_repr.analysis.report.sections import Section
from rl_repr.analysis.report.standings import SOURCE, obstacles_to_comparing
from rl_repr.analysis.report.tables import Comparison, caveats, estimate_cell
from rl_repr.analysis.statistics import (
    Estimate,
    aggregates,
    human_normalised,
    probability_of_improvement,
)

_DRAWS = 2000  # fewer than for our own methods, since these have up to 2,600 runs each


def published_run_tables(section: Section, comparison: Comparison) -> Iterator[Table]:
    """Yield the aggregates beside the published runs', and the chances of beating those."""
    games, names = tuple(comparison.envs), published.methods_with_runs()
    if section.suite != "atari" or not published.atari100k_runs(names[0]).keys() >= set(games):
        return
    ours = {
        label: {game: section.scores[label][game] for game in games}
        for label in comparison.scores
        if not any(any(obstacles_to_comparing(section.methods[label].groups[x])) for x in games)
    }
    if not ours:
        return
    notes = [f"Over {', '.join(games)}.", SOURCE]
    everyone = [*ours.values(), *(_runs(name, games) for name in names)]
    notes += caveats([[*map(len, one.values())] for one in everyone]) + section.settings
    credited = {
        name: f"{name} (published runs{', model-based' * (name in published.MODEL_BASED)})"
        for name in names
    }

    found = {label: (comparison.estimates[label], one) for label, one in ours.items()}
    found |= {credited[name]: (_aggregates(name, games), _runs(name, games)) for name in names}
    rows: list[list[Cell]] = [
        [label, Number(sum(map(len, runs.values())), ","), *map(estimate_cell, estimates.values())]
        for label, (estimates, runs) in found.items()
    ]
    title = f"{section.scale} in {comparison.extent}, beside published runs: {section.title}"
    header = ["Method", "Runs", "Mean", "Median", "IQM"]
    pooling = [*notes, "The IQM pools runs, so games with more runs weigh more in it."]
    yield Table(f"{comparison.name}-published", title, header, rows, pooling, across="Statistic")

    rows = [
        [label, credited[name], estimate_cell(chance)]
        for label, scores in ours.items()
        for name in names
        for chance in [probability_of_improvement(of=scores, over=_runs(name, games))]
    ]
    title = f"Probability of improvement over published runs: {section.title}"
    name = comparison.name.replace("aggregates", "probability") + "-published"
    meaning = "The chance that X's run beats Y's."
    yield Table(name, title, ["X", "Y", "Probability"], rows, [meaning, *notes])


def _runs(method: str, games: tuple[str, ...]) -> dict[str, list[float]]:
    return {game: published.atari100k_runs(method)[game] for game in games}


@cache
def _aggregates(method: str, games: tuple[str, ...]) -> dict[str, Estimate]:
    return aggregates(human_normalised(_runs(method, games)), draws=_DRAWS)
