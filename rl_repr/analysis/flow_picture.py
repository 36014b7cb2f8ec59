"""PSRL's flow between consecutive frames, and what warping by it predicts."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from rl_repr.analysis.motion import Pairs, direction_cosine, photometric_ratio
from rl_repr.envs.images import as_rgb
from rl_repr.errors import ConfigError
from rl_repr.networks.augment import centre
from rl_repr.networks.encoders import FrameEncoder
from rl_repr.networks.layers import to_unit_range
from rl_repr.objectives.psrl.flow import FlowNetwork, warp
from rl_repr.runs.migration import has_earlier_flow_loss
from rl_repr.trained.policy import Moment
from rl_repr.trained.saved_run import SavedRun

_ONLINE = "online.encoder."
_WEIGHTS = "objectives.psrl.flow."
_ROWS = 3
_MOST_ARROWS_A_SIDE = 24
_SHORTEST_ARROW = 0.2  # of the longest
_PAIRS_AT_ONCE = 32
_TITLES = ("Frame", "Next frame and motion", "Frame, warped", "Error unwarped", "Error warped")


def why_no_flow(run: SavedRun) -> str | None:
    """Return why the run has no flow to draw, or None if it has one."""
    if has_earlier_flow_loss(run.settings):
        return (
            "It trained PSRL's earlier flow, which did not follow motion; `rl-repr resume` with "
            "more --steps trains a new one."
        )
    has_flow = "C" in run.settings.get("objectives.psrl.terms", "")
    return None if has_flow else "A flow needs PSRL's term C."


def draw(run: SavedRun, moments: Sequence[Moment]) -> tuple[Figure, dict[str, Any]]:
    """Draw a step with motion from each third of the steps, and score the flow on all of them."""
    steps = [step for step, moment in enumerate(moments) if moment.age > 0]
    if not steps:
        raise ConfigError("No two steps in a row lie in one episode, so there is no flow to draw.")
    frames = torch.from_numpy(np.array([moment.stack[-1] for moment in moments]))
    frames = to_unit_range(centre(frames[:, None], run.config.augmentation)[:, 0])
    earlier, later = frames[[step - 1 for step in steps]], frames[steps]
    played = estimate(run, earlier, later)
    chosen = _steps_with_motion((later - earlier).abs().mean(dim=(1, 2, 3)).numpy())
    ratio, cosine = photometric_ratio(played), direction_cosine(played)

    figure = Figure((12, 0.9 + 2.3 * len(chosen)))
    panels = figure.subplots(len(chosen), len(_TITLES), squeeze=False)
    for axes, index in zip(panels, chosen, strict=True):
        _draw_row(axes, played.part(slice(index, index + 1)))
        axes[0].set_ylabel(f"Step {steps[index]}")
    for axes, title in zip(panels[0], _TITLES, strict=True):
        axes.set_title(title)
    errors = figure.colorbar(panels[0, -1].images[0], ax=panels[:, -1], shrink=0.5, extend="max")
    errors.set_label("Absolute error, where white is 1")
    figure.supxlabel(
        f"Over {len(steps):,} steps as played. Photometric ratio: {_text(ratio)} (no flow gives "
        f"1). Mean cosine with block matching: {_text(cosine)} (chance gives 0).",
        fontsize="medium",
    )
    return figure, {"photometric_ratio": ratio, "direction_cosine": cosine}


@torch.no_grad()
def estimate(run: SavedRun, earlier: Tensor, later: Tensor) -> Pairs:
    """Estimate the run's external flow (eq. 3) between [N, C, H, W] frames."""
    encoder = run.policy.encoder
    assert isinstance(encoder, FrameEncoder)
    with torch.random.fork_rng(devices=[]):
        network = FlowNetwork(encoder, run.settings["objectives.psrl.radius"])
    arrays = run.checkpoint.arrays("networks")
    if run.settings.get("agent.act_with_target"):  # the flow has learnt from the other encoder
        encoder = copy.deepcopy(encoder)
        encoder.load_state_dict(
            {k: torch.tensor(arrays[_ONLINE + k]) for k in encoder.state_dict()}
        )
    network.load_state_dict({k: torch.tensor(arrays[_WEIGHTS + k]) for k in network.state_dict()})
    pieces = zip(later.split(_PAIRS_AT_ONCE), earlier.split(_PAIRS_AT_ONCE), strict=True)
    flows = [network(*map(encoder.convolve, piece)) for piece in pieces]
    return Pairs(earlier, later, torch.cat(flows), network.grids)


def _steps_with_motion(changes: np.ndarray) -> list[int]:
    """Take each part's 90th percentile of change. The largest changes are cuts and flashes."""
    parts = np.array_split(np.arange(len(changes)), min(_ROWS, len(changes)))
    return [int(part[changes[part].argsort()[int(0.9 * len(part))]]) for part in parts]


def _draw_row(panels: Sequence[Axes], pair: Pairs) -> None:
    warped = warp(pair.earlier, pair.pixel_flow())
    for axes, image in zip(panels, (pair.earlier, pair.later, warped), strict=False):
        axes.imshow(as_rgb(image[0].clamp(0, 1).numpy()), interpolation="nearest")
    for axes, image in zip(panels[3:], (pair.earlier, warped), strict=True):
        error = (pair.later - image)[0].abs().mean(dim=0)
        axes.imshow(error.numpy(), cmap="magma", vmin=0, vmax=0.5, interpolation="nearest")
    _draw_arrows(panels[1], pair)
    for axes in panels:
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(False)


def _draw_arrows(axes: Axes, pair: Pairs) -> None:
    """Draw the motion, which is the opposite of the flow, since that points back in time."""
    rows, columns = pair.grids
    every = -(-rows.size // _MOST_ARROWS_A_SIDE)
    kept = slice(every // 2, None, every)
    x, y = np.meshgrid(columns.centres()[kept].numpy(), rows.centres()[kept].numpy())
    right, down = -pair.flow[0, :, kept, kept].numpy()
    lengths = np.hypot(right, down)
    # The scale is at least one pixel, so that noise gives short arrows.
    full = max(float(lengths.max()), 1)
    shown = lengths >= _SHORTEST_ARROW * full
    look: dict[str, Any] = {"color": "#ffb000", "edgecolor": "black", "linewidth": 0.25}
    look |= {"width": 0.008, "angles": "xy", "scale_units": "xy", "pivot": "middle"}
    axes.autoscale(False)  # a padded frame's vectors lie beyond its edge
    scale = full / (1.5 * rows.stride * every)
    axes.quiver(x[shown], y[shown], right[shown], down[shown], scale=scale, **look)
    axes.set_xlabel(f"longest arrow: {lengths.max():.1f} pixels", fontsize=8)


def _text(value: float | None) -> str:
    return "none" if value is None else f"{value:.2f}"
