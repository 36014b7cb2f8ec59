"""Draws a t-SNE plot of an encoder's features along a trajectory, as in TempAl's Figure 4."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.manifold import TSNE

from rl_repr.analysis.drawing import GREY
from rl_repr.errors import ConfigError
from rl_repr.trained.encoder import TrainedEncoder
from rl_repr.trained.policy import Moment
from rl_repr.trained.saved_run import SavedRun

_PERPLEXITY = 30
_MOST_LABELS = 20
_LABEL_SIZE = (0.05, 0.03)  # as shares of the picture's width and height


def draw(run: SavedRun, moments: Sequence[Moment]) -> tuple[Figure, dict[str, Any]]:
    encoder = TrainedEncoder(run)
    frames = encoder.stack_shape[0]
    features = encoder.encode_stacks(np.array([moment.stack[-frames:] for moment in moments]))
    if (points := tsne(features, run.config.seed % 2**32)) is None:
        raise ConfigError(
            f"All {len(moments)} steps have the same encoding, so there is nothing to draw. "
            "Either nothing moves, or the encoder has collapsed."
        )

    figure = Figure((7.5, 6.2))
    axes, times = figure.subplots(), np.arange(len(moments))
    games = np.array([moment.game for moment in moments])
    for game in np.unique(games):
        axes.plot(*points[games == game].T, color=GREY, linewidth=0.4, alpha=0.4, zorder=1)
    dots = axes.scatter(points[:, 0], points[:, 1], c=times, s=12, cmap="viridis", zorder=2)
    x, y = points[[moment.age == 0 for moment in moments]].T
    axes.scatter(
        x, y, s=70, facecolors="none", edgecolors="#d55e00", label="new life or game", zorder=3
    )
    outline = [patheffects.withStroke(linewidth=2.5, foreground="white")]
    for step in _labelled_steps(points):
        place = {"xytext": (4, 4), "textcoords": "offset points"}
        axes.annotate(str(step), points[step], path_effects=outline, **place)  # type: ignore[arg-type]
    figure.colorbar(dots, label="Step", shrink=0.8)
    figure.legend(loc="outside lower center")
    what = "the history's embeddings" if encoder.branch == "history" else "the encoder's latents"
    axes.set(title=f"t-SNE of {what} over {len(moments):,} steps", xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    return figure, {}


def tsne(features: np.ndarray, seed: int) -> np.ndarray | None:
    """Map [N, D] features to [N, 2] points, or return None if they are all alike."""
    if not np.ptp(features, axis=0).any():
        return None
    perplexity = min(_PERPLEXITY, (len(features) - 1) / 3)
    return TSNE(perplexity=perplexity, random_state=seed).fit_transform(features)


def _labelled_steps(points: np.ndarray) -> list[int]:
    """Choose round step numbers to label, skipping those that would overlap an earlier label."""
    ticks = MaxNLocator(_MOST_LABELS, integer=True, steps=[1, 2, 5, 10]).tick_values(0, len(points))
    room, steps = np.ptp(points, axis=0) * _LABEL_SIZE, list[int]()
    for step in (int(tick) for tick in ticks if tick < len(points)):
        if (abs(points[steps] - points[step]) >= room).any(axis=1).all():
            steps.append(step)
    return steps
