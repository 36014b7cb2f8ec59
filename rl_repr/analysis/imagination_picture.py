"""Draws and films what a world model imagines beside what happened, under the same actions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from rl_repr.agents import Agent
from rl_repr.agents.registry import agent_class, build_agent
from rl_repr.analysis.drawing import GREY, pen
from rl_repr.analysis.video import filming
from rl_repr.compute.generators import GlobalGenerators
from rl_repr.envs.base import Picture
from rl_repr.envs.images import as_rgb
from rl_repr.errors import ConfigError
from rl_repr.experience import Windows
from rl_repr.networks.augment import centre
from rl_repr.networks.layers import to_unit_range
from rl_repr.trained.policy import Moment
from rl_repr.trained.saved_run import SavedRun

_MOST_SEEN, _MOST_IMAGINED = 5, 15  # frames of one clip
_MOST_CLIPS, _CLIPS_AT_ONCE, _SHOWN = 64, 8, 3
_SECONDS_A_FRAME = 0.25


def has_a_model(run: SavedRun) -> bool:
    kind = agent_class(run.config.agent.kind, run.config.agent.type)
    return kind.predict_frames is not Agent.predict_frames


def draw(run: SavedRun, moments: Sequence[Moment], video: Path) -> tuple[Figure, dict[str, Any]]:
    """Score clips from all over the steps, and show three of them."""
    clips, seen = _clips(moments)
    real = to_unit_range(centre(clips.frames, run.config.augmentation))
    imagined = torch.cat([real[:, :seen], _imagine(run, clips, seen)], dim=1)
    errors = {
        name: (frames - real[:, seen:]).square().mean(dim=(0, 2, 3, 4)).tolist()
        for name, frames in (("model", imagined[:, seen:]), ("repeat", real[:, seen - 1, None]))
    }
    shown = np.unique(np.linspace(0, len(real) - 1, _SHOWN, dtype=int))
    # [clips, 2, T, H, W, 3]
    pictures = np.array([[[*map(_picture, x[clip])] for x in (real, imagined)] for clip in shown])
    _film(pictures, seen, video)
    return _figure(pictures, seen, errors, len(real)), {"video": str(video), "errors": errors}


def _clips(moments: Sequence[Moment]) -> tuple[Windows[Tensor], int]:
    """Stretches of one episode each, and how many of their frames the model is shown."""
    ages = np.array([moment.age for moment in moments])
    if (length := min(ages.max() + 1, _MOST_SEEN + _MOST_IMAGINED)) < 2:
        raise ConfigError(
            "No two steps in a row lie in one episode, so there is nothing to predict."
        )
    ends = np.flatnonzero(ages >= length - 1)
    # At random, since even spacing could meet the same moment of a game's rhythm every time.
    ends = np.sort(np.random.default_rng(0).permutation(ends)[:_MOST_CLIPS])
    rows = ends[:, None] + np.arange(1 - length, 1)
    first = ages[rows] == 0
    actions = np.array([moment.choice for moment in moments])[rows - 1]
    actions[first] = 0
    frames = np.array([moment.stack[-1] for moment in moments])[rows]
    never = np.zeros_like(first)  # and predicting frames needs no rewards
    clips = Windows(frames, actions, never.astype("f"), first, never, never, {})
    if moments[0].vectors is not None:
        clips = clips._replace(vectors=np.array([one.vectors for one in moments])[rows, -1])
    return clips.map(torch.from_numpy), int(min(_MOST_SEEN, length // 2))


@torch.no_grad()
def _imagine(run: SavedRun, clips: Windows[Tensor], seen: int) -> Tensor:
    """The [N, K, C, H, W] frames that follow the first `seen` of each clip."""
    with GlobalGenerators(run.config.seed, "imagination"):
        config = run.config.model_copy(update={"precision": "fp32"})
        agent, saved = build_agent(config, run.env.spec, torch.device("cpu")), run.checkpoint
        networks = saved.arrays("networks")
        agent.load_state_dict({name: torch.tensor(networks[name]) for name in agent.state_dict()})
        agent.eval()
        return torch.cat(
            [
                agent.predict_frames(
                    clips.map(lambda x, part=part: x[part, :seen]),  # type: ignore[misc]
                    clips.actions[part, seen:],
                )
                for part in torch.arange(len(clips.frames)).split(_CLIPS_AT_ONCE)
            ]
        )


def _picture(frame: Tensor) -> np.ndarray:
    return as_rgb((255 * frame).round().byte().numpy())


def _film(pictures: np.ndarray, seen: int, file: Path) -> None:
    """What happened is on top. A bar below it turns from grey to orange when imagining begins."""
    with filming(file) as camera:
        for step in range(pictures.shape[2]):
            padded = np.pad(
                pictures[:, :, step], [(0, 0)] * 2 + [(1, 1)] * 2 + [(0, 0)], constant_values=128
            )
            real, imagined = (np.hstack(list(padded[:, row])) for row in range(2))
            bar = np.full_like(real[:2], 128 if step < seen else (230, 159, 0))
            camera(Picture(np.vstack([real, bar, imagined]), _SECONDS_A_FRAME))


def _figure(pictures: np.ndarray, seen: int, errors: dict[str, list[float]], clips: int) -> Figure:
    count, _, length, height, width, _ = pictures.shape
    columns = length - seen + 1  # from the last frame that the model saw
    strip = 2 * min(11 / columns, 1.2) * height / width
    figure = Figure((12, 2.8 + count * (strip + 0.35)))
    *strips, chart = figure.subplots(count + 1, height_ratios=[strip] * count + [1.6])
    for axes, clip in zip(strips, pictures[:, :, seen - 1 :], strict=True):
        framed = np.pad(clip, [(0, 0)] * 2 + [(0, 1)] * 2 + [(0, 0)], constant_values=255)
        sheet = np.vstack([np.hstack(list(row)) for row in framed])
        axes.imshow(sheet, extent=(0, columns, 2, 0), interpolation="nearest")
        axes.set_aspect(height / width)
        axes.set_xticks(np.arange(columns) + 0.5, ["seen", *(f"+{k}" for k in range(1, columns))])
        axes.set_yticks([0.5, 1.5], ["Happened", "Imagined"])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    ahead = np.arange(1, columns)
    chart.plot(ahead, errors["model"], marker="o", label="The model", **pen(0))
    chart.plot(ahead, errors["repeat"], marker="o", label="Repeating the last frame", color=GREY)
    chart.set(xlabel=f"Steps after {seen} frames seen, over {clips} clips", ylim=(0, None))
    chart.set_ylabel("Mean squared error")
    chart.xaxis.set_major_locator(MaxNLocator(integer=True))
    chart.legend()
    return figure
