"""PSRL's flow between consecutive frames, and what warping by it predicts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from rl_repr.errors import ConfigError
from rl_repr.networks.augment import centre
from rl_repr.networks.encoders import FrameEncoder
from rl_repr.networks.layers import to_unit_range
from rl_repr.objectives.psrl.flow import Correlation, FlowNetwork, photometric_error, warp
from rl_repr.trained.policy import Moment
from rl_repr.trained.saved_run import SavedRun

_WEIGHTS = "objectives.psrl.flow_network."
_ROWS = 3
_SHIFT = (4, 2)  # pixels to the right and down: about as far as two augmented views lie apart
_MOST_ARROWS_A_SIDE = 12
_PAIRS_AT_ONCE = 32
_TITLES = ("Frame", "Next frame and motion", "Frame, warped", "Error unwarped", "Error warped")


class Pairs(NamedTuple):
    """[N, C, H, W] frames in [0, 1], and the [N, 2, h, w] flow from `later` into `earlier`."""

    earlier: Tensor
    later: Tensor
    flow: Tensor

    def photometric_ratio(self) -> float | None:
        """As training logs it, of frames shrunk to the flow's size. None if nothing moves."""
        height, width = self.flow.shape[2:]
        image, source = (
            F.adaptive_avg_pool2d(x, (height, width)) for x in (self.later, self.earlier)
        )
        still = float((image - source).abs().mean())
        warped = float(photometric_error(image=image, source=source, flow=self.flow).mean())
        return warped / still if still else None

    def pixel_flow(self) -> Tensor:
        """[N, 2, H, W], in pixels."""
        size = self.later.shape[2:]
        return F.interpolate(self.flow, size, mode="bilinear") * size[0] / self.flow.shape[2]


def has_flow(run: SavedRun) -> bool:
    return "C" in run.settings.get("objectives.psrl.terms", "")


def draw(run: SavedRun, moments: Sequence[Moment]) -> tuple[Figure, dict[str, Any]]:
    """A lively step of each third. If training moved its views, a last row has a known move too."""
    steps = [step for step, moment in enumerate(moments) if moment.age > 0]
    if not steps:
        raise ConfigError("No two steps in a row lie in one episode, so there is no flow to draw.")
    frames = torch.from_numpy(np.array([moment.stack[-1] for moment in moments]))
    frames = to_unit_range(centre(frames[:, None], run.config.augmentation)[:, 0])
    earlier, later = frames[[step - 1 for step in steps]], frames[steps]
    played = estimate(run, earlier, later)
    chosen = _lively((later - earlier).abs().mean(dim=(1, 2, 3)).numpy())
    rows = [(f"Step {steps[index]}", played, index) for index in chosen]
    ratios = {"photometric_ratio": played.photometric_ratio()}
    summary = f"Photometric ratio over {len(steps):,} steps: {_text(ratios['photometric_ratio'])}"

    moves = run.config.augmentation
    if moves.shift or moves.crop:  # a translation is the same for both views
        right, down = _SHIFT
        moved = estimate(run, earlier, F.pad(later, (right, -right, down, -down), "replicate"))
        rows.append((f"{rows[-1][0]}, moved\n{right} right, {down} down", moved, chosen[-1]))
        ratios["photometric_ratio_moved"] = ratio = moved.photometric_ratio()
        summary += f" as played, {_text(ratio)} when moved"

    figure = Figure((10, 0.9 + 1.85 * len(rows)))
    panels = figure.subplots(len(rows), len(_TITLES), squeeze=False)
    for axes, (label, pairs, index) in zip(panels, rows, strict=True):
        _draw_row(axes, Pairs(*(part[index : index + 1] for part in pairs)))
        axes[0].set_ylabel(label)
    for axes, title in zip(panels[0], _TITLES, strict=True):
        axes.set_title(title)
    errors = figure.colorbar(panels[0, -1].images[0], ax=panels[:, -1], shrink=0.5, extend="max")
    errors.set_label("Absolute error, where white is 1")
    figure.supxlabel(f"{summary}. A flow that explains nothing gives 1.", fontsize="medium")
    return figure, ratios


@torch.no_grad()
def estimate(run: SavedRun, earlier: Tensor, later: Tensor) -> Pairs:
    """The run's external flow (eq. 3) between [N, C, H, W] frames."""
    encoder, radius = run.encoder, run.settings["objectives.psrl.radius"]
    assert isinstance(encoder, FrameEncoder)
    depth, height, width = encoder.latent_shape
    correlation = Correlation(height, width, radius)
    with torch.random.fork_rng(devices=[]):
        network = FlowNetwork((2 * radius + 1) ** 2, depth)
    arrays = run.checkpoint.arrays("networks")
    network.load_state_dict({k: torch.tensor(arrays[_WEIGHTS + k]) for k in network.state_dict()})
    pieces = zip(later.split(_PAIRS_AT_ONCE), earlier.split(_PAIRS_AT_ONCE), strict=True)
    flows = [network(correlation(*map(encoder.convolve, piece))) for piece in pieces]
    return Pairs(earlier, later, torch.cat(flows))


def _lively(changes: np.ndarray) -> list[int]:
    """Most steps hardly change the frame, and those that change it most are cuts and flashes."""
    parts = np.array_split(np.arange(len(changes)), min(_ROWS, len(changes)))
    return [int(part[changes[part].argsort()[int(0.9 * len(part))]]) for part in parts]


def _draw_row(panels: Sequence[Axes], pair: Pairs) -> None:
    warped = warp(pair.earlier, pair.pixel_flow())
    for axes, image in zip(panels, (pair.earlier, pair.later, warped), strict=False):
        pixels = image[0].permute(1, 2, 0).squeeze(2).clamp(0, 1)
        axes.imshow(pixels.numpy(), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    for axes, image in zip(panels[3:], (pair.earlier, warped), strict=True):
        error = (pair.later - image)[0].abs().mean(dim=0)
        axes.imshow(error.numpy(), cmap="magma", vmin=0, vmax=0.5, interpolation="nearest")
    _draw_arrows(panels[1], pair)
    for axes in panels:
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(False)


def _draw_arrows(axes: Axes, pair: Pairs) -> None:
    """The flow looks back in time, so motion is its opposite. The longest arrow is named."""
    cells = pair.flow.shape[2]
    cell, every = pair.later.shape[2] / cells, -(-cells // _MOST_ARROWS_A_SIDE)
    kept = slice(every // 2, None, every)
    places = ((np.arange(cells) + 0.5) * cell - 0.5)[kept]
    right, down = -cell * pair.flow[0, :, kept, kept].numpy()
    longest = float(np.hypot(right, down).max())
    # Under a pixel is drawn as if it were one, so that noise stays small.
    scale = max(longest, 1) / (0.8 * cell * every)
    look: dict[str, Any] = {
        "color": "#ffb000",
        "edgecolor": "black",
        "linewidth": 0.3,
        "width": 0.014,
    }
    look |= {"angles": "xy", "scale_units": "xy", "scale": scale, "pivot": "middle"}
    axes.quiver(places, places, right, down, **look)
    axes.set_xlabel(f"longest arrow: {longest:.1f} pixels", fontsize=8)


def _text(ratio: float | None) -> str:
    return "none, as nothing moves" if ratio is None else f"{ratio:.2f}"
