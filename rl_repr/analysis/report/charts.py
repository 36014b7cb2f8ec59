"""The charts of a report. A method keeps its colour throughout a section."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from rl_repr.analysis.drawing import GREY, pen, wrapped
from rl_repr.analysis.report import curves
from rl_repr.analysis.report.formats import one_line
from rl_repr.analysis.report.sections import Section
from rl_repr.analysis.report.tables import Comparison
from rl_repr.analysis.statistics import performance_profile

_WIDTH = 10  # inches
_PANELS_IN_A_ROW = 4


class Chart(NamedTuple):
    """A figure with its caption. `name` is the stem of its file."""

    name: str
    caption: str
    figure: Figure


def interval_chart(section: Section, comparison: Comparison) -> Chart:
    rows = comparison.estimates | comparison.published
    labels = [wrapped(one_line(label), 48) for label in rows]
    row_height = 0.12 + 0.14 * max(label.count("\n") + 1 for label in labels)
    figure = Figure((_WIDTH, 0.9 + row_height * len(rows)))
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes, title in zip(panels, ("Mean", "Median", "IQM"), strict=True):
        for row, (label, estimates) in enumerate(rows.items()):
            if found := estimates.get(title.lower()):
                ours = label in comparison.estimates
                colour = _pen(section, label)["color"] if ours else GREY
                if found.low is not None and found.high is not None:
                    axes.barh(row, found.high - found.low, 0.6, found.low, color=colour, alpha=0.35)
                axes.plot(found.value, row, "o", color=colour, fillstyle="full" if ours else "none")
        axes.set_title(title)
        axes.use_sticky_edges = False
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.grid(alpha=0.25)
    panels[0].set_yticks(range(len(rows)), labels)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    panels[1].set_xlabel(section.scale)
    caption = "The table above. Bars are 95% intervals, and hollow marks are published figures."
    return Chart(comparison.name, caption, figure)


def profile_chart(section: Section, comparison: Comparison) -> Chart:
    every = np.concatenate([runs for one in comparison.scores.values() for runs in one.values()])
    low, high = min(every.min(), 0), max(every.max(), 0)
    margin = 0.03 * (high - low or 1)
    # The profile steps at each score, so up to 300 scores it is exact.
    steps = np.quantile(every, np.linspace(0, 1, 301), method="nearest")
    thresholds = np.unique([low - margin, *steps, high + margin])
    figure = Figure((_WIDTH, 3.4))
    axes = figure.subplots()
    for label, scores in comparison.scores.items():
        shares, lows, highs = np.array(performance_profile(scores, thresholds), float).T
        style = _pen(section, label)
        axes.step(thresholds, shares, where="post", **style)
        axes.fill_between(thresholds, lows, highs, step="post", color=style["color"], alpha=0.15)
    axes.set(xlabel=f"{section.scale}, τ", ylabel="Share of runs above τ", ylim=(-0.02, 1.02))
    axes.grid(alpha=0.25)
    _legend(figure, section, comparison.scores, "outside right upper")
    caption = "Performance profiles. A higher line is better; bands are pointwise 95% intervals."
    return Chart(comparison.name.replace("aggregates", "profile"), caption, figure)


def curve_chart(section: Section) -> Chart:
    envs = section.envs
    columns = min(len(envs), _PANELS_IN_A_ROW)
    rows = -(-len(envs) // columns)
    height = rows * (2.1 if columns > 2 else 3) + 0.16 * len(section.methods)
    figure = Figure((_WIDTH, height))
    for number, env in enumerate(envs):
        axes = figure.add_subplot(rows, columns, number + 1)
        for label, method in section.methods.items():
            if group := method.groups.get(env):
                scale = group.budget / group.steps
                style, end = _pen(section, label), section.budget / scale
                _draw_curves(
                    axes, curves.training_curve(group), curves.evaluations(group), scale, end, style
                )
        axes.set_title(wrapped(one_line(env), 110 // columns))
        axes.set(xlabel=section.unit.title(), xlim=(0, 1.03 * section.budget))
        axes.set_ylabel("Score" * (number % columns == 0))
        axes.xaxis.set_major_locator(MaxNLocator(4 if columns > 2 else 8, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
    _legend(figure, section, section.methods, "outside upper center")
    caption = (
        "Learning curves, as means over seeds. Lines are whole games played in training, with "
        "exploration, and dots are evaluations. Bands and whiskers span the worst and best seed."
    )
    return Chart(f"{section.name}-curves", caption, figure)


def improvement_chart(section: Section, columns: Mapping[str, Mapping[str, float | None]]) -> Chart:
    """Draw TempAl's Figure 3 for our games. The last column is the published one."""
    *ours, _ = columns.values()
    gains = {game: x for one in reversed(ours) for game, x in one.items()}
    games = sorted(gains, key=lambda game: (-(gains[game] or 0), game))
    figure = Figure((_WIDTH, 1 + 0.16 * len(columns) * (len(games) + 1) + 0.05 * len(games)))
    axes, thickness, handles = figure.subplots(), 0.8 / len(columns), []
    for number, one in enumerate(columns.values()):
        colour = pen(number)["color"] if number < len(ours) else GREY
        known = {row: x for row, game in enumerate(games) if (x := one.get(game)) is not None}
        places = np.array(list(known)) - 0.4 + (number + 0.5) * thickness
        bars = axes.barh(places, list(known.values()), thickness, color=colour)
        axes.bar_label(bars, fmt="{:+z.0%}", padding=2, fontsize=8)
        handles.append(Patch(color=colour))
    axes.set_yticks(range(len(games)), games)
    axes.set(xlabel="Relative improvement over PPO", ylim=(len(games) - 0.5, -0.5))
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    labels = [wrapped(one_line(label), 130) for label in columns]
    figure.legend(handles, labels, loc="outside lower center")
    return Chart(f"{section.name}-relative", "The table above, as in TempAl's Figure 3.", figure)


def _draw_curves(
    axes: Axes,
    training: curves.Curve,
    evaluated: curves.Curve,
    scale: float,
    end: float,
    style: dict[str, Any],
) -> None:
    """Draw one group. `scale` converts steps to the axis's unit, and `end` is the last step."""
    steps, scores = (part[..., training.steps <= end] for part in training)
    axes.plot(steps * scale, scores.mean(axis=0), linewidth=1.3, **style)
    band = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
    axes.fill_between(steps * scale, scores.min(axis=0), scores.max(axis=0), **band)
    steps, scores = (part[..., evaluated.steps <= end] for part in evaluated)
    axes.vlines(steps * scale, scores.min(axis=0), scores.max(axis=0), color=style["color"])
    axes.plot(steps * scale, scores.mean(axis=0), "o", color=style["color"], markersize=5)


def _pen(section: Section, label: str) -> dict[str, Any]:
    return pen(list(section.methods).index(label))


def _legend(figure: Figure, section: Section, labels: Iterable[str], place: Any) -> None:
    lines = [Line2D([], [], **_pen(section, label)) for label in labels]
    texts = [wrapped(one_line(label), 40 if "right" in place else 130) for label in labels]
    columns = 1 if "right" in place else max(110 // (max(map(len, texts)) + 10), 1)
    figure.legend(lines, texts, loc=place, ncols=columns)
