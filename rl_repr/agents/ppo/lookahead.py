"""What followed each step of a rollout, for objectives that need later frames."""

from typing import NamedTuple

import torch
from torch import Tensor

from rl_repr.experience import Rollout


class Lookahead(NamedTuple):
    """The K steps from each of some steps on. All is zero past the episode or the rollout.

    Attributes:
        frames: [..., K] indices into the rollout's frames, of those that the actions led to.
        actions: [..., K, ...].
        rewards: [..., K].
        valid: [..., K] bool, as in `Context`.
    """

    frames: Tensor
    actions: Tensor
    rewards: Tensor
    valid: Tensor


def look_ahead(rollout: Rollout[Tensor], steps: int) -> Lookahead:
    """[E·T, steps] for every step of the rollout."""
    acted_on = rollout.histories[..., -1]
    led_to = acted_on.roll(-1, dims=1).masked_scatter(rollout.cut, rollout.bootstraps[:, -1])
    terminal, ends = rollout.terminal.flatten(), (rollout.terminal | rollout.cut).flatten()

    # Every environment's last step is an end, so running on into the next one's is masked.
    offsets = torch.arange(steps, device=ends.device)
    later = (torch.arange(len(ends), device=ends.device)[:, None] + offsets) % len(ends)
    in_episode = ends[later].cumsum(dim=1) == ends[later]
    valid = in_episode & ~terminal[later]
    actions = rollout.actions.flatten(0, 1)[later]
    return Lookahead(
        frames=led_to.flatten()[later] * valid,
        actions=actions * (in_episode if actions.ndim == 2 else in_episode[..., None]),
        rewards=rollout.rewards.flatten()[later] * in_episode,
        valid=valid,
    )
