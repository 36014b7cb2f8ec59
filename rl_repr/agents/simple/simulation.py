"""Playing inside the video model, from situations that really occurred."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rl_repr.agents.simple.model import VideoModel
from rl_repr.experience import Rollout
from rl_repr.networks.chance import LEARNING
from rl_repr.networks.distributions import Distribution


class Outcome(NamedTuple):
    """The [B, C, H, W] frames, [B] rewards and [B] ends that one simulated step leads to."""

    frames: Tensor
    rewards: Tensor
    terminal: Tensor


def choose_starts(real: Rollout[Tensor], count: int) -> Tensor:
    """The [count, F] histories of random steps. The first begins an episode, if any step does."""
    begins = (real.terminal | real.cut).roll(1, dims=1)
    begins[:, 0] = False  # only the rollout began there
    histories = real.histories.flatten(0, 1)
    chosen = torch.randint(len(histories), (count,), device=histories.device)
    chosen[0] = (torch.rand(len(histories), device=histories.device) + begins.flatten()).argmax()
    return histories[chosen]


def memory_of(model: VideoModel, stacks: Tensor, counted: Tensor) -> Tensor:
    """The memory of all but the newest of [B, F, C, H, W] bytes. It restarts if not `counted`."""
    memory = model.blank_memory(stacks)
    for frames, counts in zip(stacks.unbind(1)[:-1], counted.unbind(1), strict=True):
        memory = model.remember(memory, frames) * counts[:, None, None, None]
    return memory


def simulate(
    model: VideoModel,
    real: Rollout[Tensor],
    *,
    envs: int,
    steps: int,
    judge: Callable[[Tensor, Tensor], tuple[Distribution, Tensor]],
    step: Callable[[Tensor, Tensor, Tensor], Outcome],
) -> Rollout[Tensor]:
    """A rollout as PPO takes one. A game that ends starts again from its own real frames.

    Args:
        judge: Maps [N, C, H, W] frames and [E, F] indices to the policy's distribution and values.
        step: Maps the model's memory, [E, C, H, W] frames and [E] actions to their outcome.
    """
    starts, device = choose_starts(real, envs), real.frames.device
    is_real = (starts[:, :-1] != 0) & (starts[:, :-1] != starts[:, 1:])  # and not padding
    memory = first_memory = memory_of(model, real.frames[starts], is_real)

    # The black frame comes first, then each game's real frames, then E more for every step.
    known = 1 + starts.numel()
    frames = real.frames.new_zeros(known + envs * steps, *real.frames.shape[1:])
    frames[1:known] = real.frames[starts.flatten()]
    history = first_history = torch.arange(1, known, device=device).view_as(starts)
    played = []
    for new in torch.arange(known, len(frames), device=device).view(steps, envs):
        distribution, values = judge(frames, history)
        actions, newest = LEARNING.choose(distribution[0]), frames[history[:, -1]]
        frames[new], rewards, ended = step(memory, newest, actions)
        played.append((history, actions, rewards, ended, values, distribution.log_prob(actions)))
        following = torch.cat([history[:, 1:], new[:, None]], dim=1)
        history = torch.where(ended[:, None], first_history, following)
        memory = torch.where(
            ended[:, None, None, None], first_memory, model.remember(memory, newest)
        )

    histories, actions, rewards, terminal, values, log_probabilities = (
        torch.stack(column, dim=1) for column in zip(*played, strict=True)
    )
    cut = torch.zeros_like(terminal)
    cut[:, -1] = ~terminal[:, -1]
    return Rollout(
        frames=frames,
        histories=histories,
        bootstraps=history[cut[:, -1]],
        actions=actions,
        rewards=rewards,
        terminal=terminal,
        cut=cut,
        versions=torch.zeros_like(actions),
        extras={"value": values, "log_probability": log_probabilities},
    )
