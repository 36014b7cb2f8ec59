"""Turns the metrics of a group's runs into learning curves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rl_repr.analysis.report.groups import Group
from rl_repr.analysis.report.runs import Run

_BINS = 40


class Curve(NamedTuple):
    """[N] steps, and the [runs, N] scores at those steps."""

    steps: np.ndarray
    scores: np.ndarray


def training_curve(group: Group) -> Curve:
    """Return training scores where every run has one, so that the mean is always over all runs."""
    binned = [_binned(run, group.steps) for run in group.runs]
    steps = np.unique(np.concatenate([own for own, _ in binned]))
    for own, _ in binned:
        steps = steps[(steps >= own.min(initial=np.inf)) & (steps <= own.max(initial=0))]
    scores = [np.interp(steps, own, means) if steps.size else steps for own, means in binned]
    return Curve(steps, np.array(scores))


def evaluations(group: Group) -> Curve:
    """Return the evaluations that every run made, including the final one."""
    by_steps = [
        {line["steps"]: line["eval/mean"] for line in run.lines if "eval/mean" in line}
        | {group.steps: run.score}
        for run in group.runs
    ]
    steps = sorted(set.intersection(*map(set, by_steps)))
    return Curve(np.array(steps), np.array([[run[step] for step in steps] for run in by_steps]))


def _binned(run: Run, budget: int) -> Sequence[np.ndarray]:
    """Return each bin's last step, and the mean score of the games that ended in the bin."""
    lines = [line for line in run.lines if "train/score" in line]
    steps, scores, games = (
        np.array([line.get(key, 1) for line in lines], float)
        for key in ("steps", "train/score", "train/games")
    )
    bins = np.ceil(steps * _BINS / budget)
    members = [bins == number for number in np.unique(bins)]
    means = [np.average(scores[own], weights=games[own]) for own in members]
    return np.array([steps[own].max() for own in members]), np.array(means)
