"""The charts of a report. A method keeps its colour throughout a section."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from matplotlib.transforms import offset_copy

from rl_repr.analysis.drawing import GREY, pen, wrapped
from rl_repr.analysis.report import curves
from rl_repr.analysis.report.formats import Table, one_line
from rl_repr.analysis.report.look import COLUMN, PAGE, Look
from rl_repr.analysis.report.metrics import SCORE, Metric
from rl_repr.analysis.report.sections import Section
from rl_repr.analysis.report.tables import Comparison, scale_notes
from rl_repr.analysis.statistics import performance_profile

# Charts are drawn at the size at which they are printed. Lengths are in inches.
_LEAST_PANEL_WIDTH = 1.3
_MOST_PANELS_IN_A_COLUMN = 6
_LETTERS_AN_INCH = 17
_LINE_HEIGHT = 0.13


class Chart(NamedTuple):
    """A figure with its caption, and any `points` for a CSV. `name` is the stem of its files."""

    name: str
    caption: str
    figure: Figure
    points: Table | None = None


def interval_chart(section: Section, comparison: Comparison, look: Look) -> Chart:
    rows = comparison.estimates | comparison.published
    width = look.width or COLUMN
    labels = [wrapped(one_line(label), int(width * _LETTERS_AN_INCH * 0.4)) for label in rows]
    row_height = 0.05 + _LINE_HEIGHT * max(label.count("\n") + 1 for label in labels)
    figure = Figure((width, 0.6 + row_height * len(rows)))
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
        axes.grid(alpha=0.25)
    low, high = panels[0].get_xlim()
    ticks = [
        x for x in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high) if low <= x <= high
    ]
    panels[0].set_xticks(ticks if width > COLUMN else sorted({*ticks[:1], *ticks[-1:]}))
    panels[0].set_yticks(range(len(rows)), labels)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    panels[1].set_xlabel(section.scale)
    hollow = ", and hollow marks are published figures" * bool(comparison.published)
    caption = f"{section.scale} in {comparison.extent}. Bars are 95% intervals{hollow}."
    notes = [*scale_notes(section, comparison.envs), *section.settings]
    return Chart(comparison.name, " ".join([caption, *notes]), figure)


def profile_chart(section: Section, comparison: Comparison, look: Look) -> Chart:
    every = np.concatenate([runs for one in comparison.scores.values() for runs in one.values()])
    low, high = min(every.min(), 0), max(every.max(), 0)
    margin = 0.03 * (high - low or 1)
    # The profile steps at each score, so up to 300 scores it is exact.
    steps = np.quantile(every, np.linspace(0, 1, 301), method="nearest")
    thresholds = np.unique([low - margin, *steps, high + margin])
    figure = Figure((look.width or COLUMN, 1.7))
    axes = figure.subplots()
    for label, scores in comparison.scores.items():
        shares, lows, highs = np.array(performance_profile(scores, thresholds), float).T
        style = _pen(section, label)
        axes.step(thresholds, shares, where="post", **style)
        axes.fill_between(thresholds, lows, highs, step="post", color=style["color"], alpha=0.15)
    axes.set(xlabel=f"{section.scale}, τ", ylabel="Share of runs above τ", ylim=(-0.02, 1.02))
    axes.grid(alpha=0.25)
    _add_legend(figure, [(x, Line2D([], [], **_pen(section, x))) for x in comparison.scores])
    caption = "Performance profiles. A higher line is better; bands are pointwise 95% intervals."
    caption = " ".join([caption, *scale_notes(section, comparison.envs), *section.settings])
    return Chart(comparison.name.replace("aggregates", "profile"), caption, figure)


def curve_chart(section: Section, metric: Metric, name: str, look: Look) -> Chart | None:
    """Draw a panel for each task that has the metric. Return None if none has."""
    drawn, unit = list(curves.traces(section, metric, look.smooth)), curves.unit_of(section, metric)
    if not (tasks := list(dict.fromkeys(trace.task for trace in drawn))):
        return None
    width = look.width or (COLUMN if len(tasks) <= _MOST_PANELS_IN_A_COLUMN else PAGE)
    columns = min(len(tasks), int(width / _LEAST_PANEL_WIDTH))
    rows, panel = -(-len(tasks) // columns), width / columns
    figure = Figure((width, 0.3 + rows * min(0.5 + 0.42 * panel, 2.2)))
    for number, task in enumerate(tasks):
        axes = figure.add_subplot(rows, columns, number + 1)
        own = [trace for trace in drawn if trace.task == task]
        rivals = list(dict.fromkeys(trace.method for trace in own))
        for trace in own:
            place = rivals.index(trace.method) - (len(rivals) - 1) / 2
            _draw(axes, trace, _pen(section, trace.method), place * min(2.5, 7 / len(rivals)))
        axes.set_title(_title(task, panel - 0.2))
        axes.set_xlim(0, 1.06 * section.budget if unit == section.unit else None)
        if number + columns >= len(tasks):
            axes.set_xlabel(unit.capitalize())
        if number % columns == 0:
            axes.set_ylabel(_title(metric.title.removeprefix("info/"), 1.3))
        axes.xaxis.set_major_locator(MaxNLocator(3 if panel < 2 else 6, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.grid(alpha=0.25)
    shown, phases = {x.method for x in drawn}, {x.evaluated for x in drawn}
    key = {False: ("training", Line2D([], [], color=GREY))}
    key[True] = ("evaluation", Line2D([], [], color=GREY, marker="o", linestyle=""))
    entries = [(x, _swatch(_pen(section, x))) for x in section.methods if x in shown]
    _add_legend(figure, entries + [key[phase] for phase in sorted(phases)])
    if look.height:
        figure.set_figheight(look.height)
    caption = " ".join([*_curve_caption(section, metric, look, phases), *section.settings])
    return Chart(name, caption, figure, curves.curve_table(name, unit, drawn))


def improvement_chart(
    section: Section, columns: Mapping[str, Mapping[str, float | None]], look: Look
) -> Chart:
    """Draw TempAl's Figure 3 for our games. On Atari, the last column is the published one."""
    ours = list(columns.values())[: None if section.suite == "other" else -1]
    gains = {game: x for one in reversed(ours) for game, x in one.items()}
    games = sorted(gains, key=lambda game: (-(gains[game] or 0), game))
    height = 0.5 + (0.11 * len(columns) + 0.04) * len(games)
    figure = Figure((look.width or COLUMN, height))
    axes, thickness, entries = figure.subplots(), 0.8 / len(columns), list[tuple[str, Artist]]()
    for number, (label, one) in enumerate(columns.items()):
        colour = pen(number)["color"] if number < len(ours) else GREY
        known = {row: x for row, game in enumerate(games) if (x := one.get(game)) is not None}
        places = np.array(list(known)) - 0.4 + (number + 0.5) * thickness
        bars = axes.barh(places, list(known.values()), thickness, color=colour)
        axes.bar_label(bars, fmt="{:+z.0%}", padding=2, fontsize=6)
        entries.append((label, Patch(color=colour)))
    axes.set_yticks(range(len(games)), [_title(game, 1.2) for game in games])
    axes.set(xlabel="Relative improvement over PPO", ylim=(len(games) - 0.5, -0.5))
    axes.use_sticky_edges = False
    axes.margins(x=0.18)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(figure, entries)
    caption = "Relative improvement over PPO, as in TempAl's Figure 3."
    return Chart(f"{section.name}-relative", " ".join([caption, *section.settings]), figure)


def _curve_caption(section: Section, metric: Metric, look: Look, phases: set[bool]) -> list[str]:
    what = "Learning curves" if metric == SCORE else metric.title.removeprefix("info/")
    sentences = [f"{what}, as means over seeds."]
    if False in phases:
        games = metric.training and metric.training.startswith("train/")
        lines = "Lines are training episodes, with exploration" if games else "Lines are training"
        window = f"{100 * look.smooth:g}% of pretraining"
        if curves.unit_of(section, metric) == section.unit:
            window = f"{max(look.smooth * section.budget, 1):,.0f} {section.unit}"
        sentences.append(lines + f", smoothed over {window}" * bool(look.smooth) + ".")
    sentences += ["Dots are evaluations."] * (True in phases)
    spans = " and ".join(["bands"] * (False in phases) + ["whiskers"] * (True in phases))
    return [*sentences, f"{spans.capitalize()} span the lowest and highest seed."]


def _draw(axes: Axes, trace: curves.Trace, style: dict[str, Any], nudge: float) -> None:
    """Evaluations are moved `nudge` points aside, or one method's would hide another's."""
    (steps, values), colour = trace.curve, style["color"]
    means, lows, highs = values.mean(axis=0), values.min(axis=0), values.max(axis=0)
    if trace.evaluated:
        aside = offset_copy(axes.transData, axes.get_figure(root=True), x=nudge, units="points")
        whiskers = np.column_stack([lows, highs, np.full(len(steps), np.nan)]).ravel()
        axes.plot(np.repeat(steps, 3), whiskers, color=colour, linewidth=0.7, transform=aside)
        axes.plot(steps, means, "o", color=colour, mec="white", mew=0.4, zorder=4, transform=aside)
        axes.update_datalim(np.column_stack([np.tile(steps, 2), [*lows, *highs]]))
        axes.autoscale(axis="y")
    else:
        axes.plot(steps, means, marker="_" if len(steps) == 1 else "", **style)
        axes.fill_between(steps, lows, highs, color=colour, alpha=0.15, linewidth=0)


def _pen(section: Section, label: str) -> dict[str, Any]:
    return pen(list(section.methods).index(label))


def _swatch(style: dict[str, Any]) -> Artist:
    """A block of colour stands for both lines and dots. Once colours repeat, dashes must show."""
    return Patch(color=style["color"]) if style["linestyle"] == "-" else Line2D([], [], **style)


def _title(text: str, inches: float) -> str:
    return textwrap.fill(one_line(text), int(inches * _LETTERS_AN_INCH), max_lines=3)


def _add_legend(figure: Figure, entries: Sequence[tuple[str, Artist]]) -> None:
    """Put a legend of as few rows as fit above the panels, and make the figure that much taller."""
    width = figure.get_figwidth()
    texts = [wrapped(one_line(text), int((width - 0.4) * _LETTERS_AN_INCH)) for text, _ in entries]
    handles = [handle for _, handle in entries]
    for columns in sorted({-(-len(texts) // rows) for rows in range(1, len(texts) + 1)})[::-1]:
        legend = figure.legend(handles, texts, loc="outside upper center", ncols=columns)
        box = legend.get_window_extent()
        if columns == 1 or box.width / figure.dpi <= width - 0.1:
            break
        legend.remove()
    figure.set_figheight(figure.get_figheight() + box.height / figure.dpi)
