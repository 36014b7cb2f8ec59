"""Steps drawn from all over a dataset, each with its stack and with what came just before it."""

from dataclasses import dataclass, replace

import numpy as np

from rl_repr.compute.seeding import stream
from rl_repr.datasets import Dataset, Rows
from rl_repr.envs import EnvConfig
from rl_repr.errors import ConfigError
from rl_repr.experience import split_frames

_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Sample:
    """N steps. None is an episode's first, which shows no motion, or a game's final frame.

    Attributes:
        stacks: [N, F, C, H, W] bytes, as a policy would see them.
        now, before: The steps' rows and those of the steps before them, without frames.
    """

    dataset: Dataset
    stacks: np.ndarray
    now: Rows
    before: Rows


def draw(dataset: Dataset, env: EnvConfig, count: int) -> Sample:
    """Draw up to `count` steps. They are the same for every run, so their scores compare."""
    dataset.show_as(env)
    count, depth = min(count, len(dataset)), env.frame_stack
    places = np.sort(stream(0, "probed steps").choice(len(dataset), count, replace=False))
    stacks = np.zeros((count, depth, *dataset.spec.frame_shape), np.uint8)
    now, before, filled = [], [], 0
    for near in np.split(places, np.flatnonzero(np.diff(places // _ROWS_AT_ONCE)) + 1):
        start = max(near[0] - depth, 0)
        rows = dataset.read(start, near[-1] + 1, with_state=True)
        chosen = near - start
        chosen = chosen[(rows.ages[chosen] > 0) & ~rows.last[chosen]]
        back, ages = np.arange(depth)[::-1], rows.ages[chosen, None]
        found = split_frames(rows.frames)[0][chosen[:, None] - np.minimum(back, ages)]
        if env.padding == "black":
            found[back > ages] = 0
        stacks[filled : (filled := filled + len(found))] = found
        bare = replace(rows, frames=np.zeros(len(rows), np.uint8))
        now.append(bare[chosen])
        before.append(bare[chosen - 1])
    if not filled:
        raise ConfigError(f"The dataset {dataset.path} has no episode of two steps or more.")
    return Sample(dataset, stacks[:filled], Rows.joined(now), Rows.joined(before))
