"""Draws several encoders' t-SNE of the same steps, side by side and coloured by one read-out."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from rl_repr.analysis import drawing
from rl_repr.analysis.probes.features import features_of
from rl_repr.analysis.probes.read_outs import read_outs
from rl_repr.analysis.probes.sample import Sample
from rl_repr.analysis.probes.sample import draw as draw_sample
from rl_repr.analysis.trajectory_picture import tsne
from rl_repr.datasets import Dataset
from rl_repr.errors import ConfigError, nearest
from rl_repr.trained.saved_run import SavedRun

_MOST_COLUMNS = 4
_PANEL_INCHES = 3


def draw(
    runs: Mapping[str, SavedRun], dataset: Dataset, *, steps: int, colour: str | None
) -> tuple[Figure, str]:
    """Return a panel for each run, by its title, and the name of the read-out that colours them."""
    columns = min(len(runs), _MOST_COLUMNS)
    rows = -(-len(runs) // columns)
    figure = Figure((columns * _PANEL_INCHES + 1, rows * _PANEL_INCHES + 0.4))
    for number, (title, run) in enumerate(runs.items(), start=1):
        branch = run.branch_name()
        sample = draw_sample(dataset, run.config.env, steps)
        colour, values = _colours(sample, colour)
        features = features_of(run, run.policy.branches()[branch], sample)(np.arange(len(values)))
        axes = figure.add_subplot(rows, columns, number)
        axes.set(title=drawing.wrapped(title, 40), xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
        scale = Normalize(*np.nanpercentile(values, [0.5, 99.5]))
        if (points := tsne(features.numpy(), seed=0)) is None:
            points = np.zeros((len(values), 2))  # a collapsed encoder is one point
        dots = axes.scatter(*points.T, c=values, s=6, cmap="viridis", norm=scale)  # type: ignore[misc]
    figure.colorbar(dots, ax=figure.axes, label=drawing.wrapped(str(colour), 40), shrink=0.8)
    figure.suptitle(drawing.wrapped(f"t-SNE of {len(values):,} steps of {dataset.path.name}", 60))
    return figure, str(colour)


def _colours(sample: Sample, name: str | None) -> tuple[str, np.ndarray]:
    """A read-out may be named without its group. The default is the first position."""
    found = read_outs(sample)
    if not found:
        raise ConfigError(f"Nothing varies over these steps of {sample.dataset.path}.")
    positions = [key for key in found if key.startswith("position/")]
    wanted = name or [*positions, *found][0]
    for key in (wanted, f"position/{wanted}", f"f1/{wanted}", f"info/{wanted}"):
        if key in found:
            return key, found[key].values
    raise ConfigError(
        f"The dataset has no read-out {wanted!r} that varies; the nearest is "
        f"{nearest(wanted, found)!r}. `rl-repr probe` lists them all."
    )
