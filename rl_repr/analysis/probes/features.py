"""A run's encoder as a function of a sample's steps, as it is now and as it began."""

import numpy as np
import torch
from torch import Tensor

from rl_repr.agents.policy import Branch, Policy
from rl_repr.agents.registry import build_policy
from rl_repr.analysis.probes.linear import Features
from rl_repr.analysis.probes.sample import Sample
from rl_repr.compute.seeding import draw_seed, stream
from rl_repr.errors import ConfigError
from rl_repr.trained.saved_run import SavedRun

_STACKS_AT_ONCE = 32


def untrained_policy(run: SavedRun) -> Policy:
    """The same networks, with the random weights that the run's seed gives its learner."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(draw_seed(stream(run.config.seed, "learner")))
        return build_policy(run.config, run.spec)


def features_of(run: SavedRun, branch: Branch, sample: Sample) -> Features:
    """An encoder of single frames gets each frame of the stack, so all see the same pixels."""
    if (found := sample.stacks.shape[2:]) != run.spec.frame_shape:
        shapes = ["×".join(map(str, shape)) for shape in (found, run.spec.frame_shape)]
        raise ConfigError(
            f"The dataset {sample.dataset.path} gives {shapes[0]} frames, but the encoder of "
            f"{run.directory} takes {shapes[1]}. Collect one with the run's settings under env."
        )

    @torch.no_grad()
    def features(rows: np.ndarray) -> Tensor:
        stacks = torch.from_numpy(sample.stacks[rows]).reshape(-1, branch.frames, *found)
        encoded = [branch.features(part) for part in stacks.split(_STACKS_AT_ONCE)]
        return torch.cat(encoded).reshape(len(rows), -1).float()

    return features


def raw_pixels(sample: Sample) -> Features:
    return lambda rows: torch.from_numpy(sample.stacks[rows]).flatten(1).float()
