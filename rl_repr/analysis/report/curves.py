"""Turns the metrics of a section's runs into learning curves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rl_repr.analysis.report.formats import Cell, Number, Table
from rl_repr.analysis.report.groups import Group
from rl_repr.analysis.report.metrics import SCORE, Metric
from rl_repr.analysis.report.runs import Run
from rl_repr.analysis.report.sections import Section

SMOOTH = 0.025  # the share of the budget that a point averages over
# Pretraining takes no steps, so its metrics are drawn against its own updates.
_PRETRAINING, _UPDATES = "pretraining/", "pretraining/updates"


class Curve(NamedTuple):
    """[N] steps, and the [runs, N] values at those steps."""

    steps: np.ndarray
    scores: np.ndarray


class Trace(NamedTuple):
    """One method's curve in one task, in the unit of the section's axis."""

    task: str
    method: str
    evaluated: bool
    seeds: list[int]
    curve: Curve


def unit_of(section: Section, metric: Metric) -> str:
    return "pretraining updates" if metric.title.startswith(_PRETRAINING) else section.unit


def traces(section: Section, metric: Metric, smooth: float) -> Iterator[Trace]:
    """Yield the curves that have any point within the section's budget."""
    by_steps = unit_of(section, metric) == section.unit
    for task in section.envs:
        for label, method in section.methods.items():
            if not (group := method.groups.get(task)):
                continue
            scale, end = (group.budget / group.steps, section.budget) if by_steps else (1, np.inf)
            share = smooth * section.budget / group.budget  # A longer run is shown only in part.
            found = {
                False: metric.training and training_curve(group, metric.training, share),
                True: metric.evaluation and evaluations(group, metric.evaluation),
            }
            for evaluated, curve in found.items():
                if curve and (shown := curve.steps * scale <= end).any():
                    part = Curve(curve.steps[shown] * scale, curve.scores[:, shown])
                    yield Trace(task, label, evaluated, [x.summary.seed for x in group.runs], part)


def curve_table(name: str, unit: str, drawn: list[Trace]) -> Table:
    """List every point of a chart, with each seed's value."""
    every = sorted({seed for trace in drawn for seed in trace.seeds})
    rows: list[list[Cell]] = []
    for task, method, evaluated, seeds, curve in drawn:
        for step, values in zip(curve.steps.tolist(), curve.scores.T, strict=True):
            own = {seed: Number(x) for seed, x in zip(seeds, values.tolist(), strict=True)}
            spread = (Number(float(x)) for x in (values.mean(), values.min(), values.max()))
            phase = "evaluation" if evaluated else "training"
            rows.append([task, method, phase, Number(round(step)), *spread, *map(own.get, every)])
    header = ["Environment", "Method", "Phase", unit.capitalize(), "Mean", "Min", "Max"]
    return Table(name, name, [*header, *(f"Seed {seed}" for seed in every)], rows)


def training_curve(group: Group, key: str = "train/score", smooth: float = SMOOTH) -> Curve:
    """Return values where every run has one, so that the mean is always over all runs."""
    smoothed = [_smoothed(run, key, smooth) for run in group.runs]
    steps = np.unique(np.concatenate([own for own, _ in smoothed]))
    for own, _ in smoothed:
        steps = steps[(steps >= own.min(initial=np.inf)) & (steps <= own.max(initial=0))]
    scores = [np.interp(steps, own, means) if steps.size else steps for own, means in smoothed]
    return Curve(steps, np.array(scores))


def evaluations(group: Group, key: str = "eval/mean") -> Curve:
    """Return the evaluations that every run made, including the final one."""
    by_steps = []
    for run in group.runs:
        own = {line["steps"]: line[key] for line in run.lines if key in line}
        final = {SCORE.evaluation: run.score} | {f"eval/info/{k}": x for k, x in run.info.items()}
        by_steps.append(own | {group.steps: final[key]} if key in final else own)
    steps = sorted(set.intersection(*map(set, by_steps)))
    return Curve(np.array(steps), np.array([[run[step] for step in steps] for run in by_steps]))


def _smoothed(run: Run, key: str, smooth: float) -> tuple[np.ndarray, np.ndarray]:
    """Return some steps, and the mean over the share `smooth` of the run that ends at each."""
    axis = _UPDATES if key.startswith(_PRETRAINING) else "steps"
    lines = sorted((x for x in run.lines if key in x and axis in x), key=lambda line: line[axis])
    steps, values = (np.array([line[name] for line in lines], float) for name in (axis, key))
    if not (smooth and lines):
        return steps, values
    per_game = key.startswith("train/") and key != "train/games"
    weights = np.array([line.get("train/games", 1) if per_game else 1 for line in lines], float)
    length = max(run.summary.steps if axis == "steps" else steps[-1], 1)
    bins = np.ceil(steps / (length * min(smooth, SMOOTH)))
    ends = steps[np.diff(bins, append=np.inf) > 0]
    starts, stops = (np.searchsorted(steps, x, "right") for x in (ends - length * smooth, ends))
    windows = [slice(min(start, stop - 1), stop) for start, stop in zip(starts, stops, strict=True)]
    return ends, np.array([np.average(values[own], weights=weights[own]) for own in windows])
