"""Learning a recurrent state-space model from windows, with any objectives on its encoder."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.agents.base import Agent
from rl_repr.agents.reward_scale import RewardScale
from rl_repr.agents.world_models.rssm import ModelState, stacked
from rl_repr.compute import shares
from rl_repr.compute.mps import to_device
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import Windows, WindowSpec
from rl_repr.networks.chance import LEARNING
from rl_repr.networks.heads import Head
from rl_repr.networks.layers import flatten
from rl_repr.networks.linear import Linear
from rl_repr.objectives import Context, Host
from rl_repr.objectives.combined import Metrics, Objectives

_PROJECTION_SIZE = 256


class WindowSource(Protocol):
    """Replay as such an agent sees it. Everything is on the agent's device."""

    def windows(self, spec: WindowSpec) -> Windows[Tensor]:
        """A new batch."""

    def revise(self, extras: Mapping[str, Tensor]) -> None:
        """Replace the policy's extras in the newest batch's last K rows, by [B, K, ...] ones."""


class Filtered(NamedTuple):
    """What the model makes of [B, T] frames.

    Attributes:
        frames: As it saw them.
        posterior, prior: The outputs for its latents, with and without each frame.
    """

    frames: Tensor
    states: ModelState
    posterior: Tensor
    prior: Tensor


class Projection(Head):
    """The layer that objectives take for the agent's first. The model itself does not use it."""

    projection_size = _PROJECTION_SIZE

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.layer = Linear(inputs, self.projection_size)

    def project(self, latent: Tensor) -> Tensor:
        return self.layer(flatten(latent))


class WorldModelAgent(Agent):
    """A subclass builds its `decoder`, its other heads and its optimisers, and implements `update`.

    Attributes:
        decoder: Maps a [N] `ModelState` to the [N, ...] frames that it stands for.
    """

    decoder: nn.Module

    def __init__(self, run: RunConfig, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(run, spec, device)
        self.scale = to_device(RewardScale(measured=self.config.scale_rewards), device)
        self.host: Host | None = None
        if run.enabled_objectives:
            encoder = self.policy.encoder
            self.projection = to_device(Projection(math.prod(encoder.latent_shape)), device)
            self.host = Host(encoder, self.projection, spec, run.augmentation, self.autocast)
            self.objectives = Objectives(run.enabled_objectives, self.host, device)

    @abstractmethod
    def update(self, windows: Windows[Tensor]) -> tuple[Metrics, dict[str, Tensor]]:
        """Take one gradient step. Return scalars to log, and any extras to revise in replay."""

    def train_round(self, replay: WindowSource, updates: int) -> Iterator[Metrics]:
        for _ in range(updates):
            windows = replay.windows(self.config.window_spec)
            with shares.splitting(len(windows.first)):
                metrics, extras = self.update(shares.own(windows))
                replay.revise(shares.whole(extras))
            yield metrics

    def filter(self, windows: Windows[Tensor], start: ModelState | None = None) -> Filtered:
        """Run the posterior over the windows, from [B] states or else from zeros."""
        policy, rssm = self.policy, self.policy.rssm
        frames = policy.seen(windows.frames, LEARNING)
        with self.autocast():
            embeddings = policy.embed(frames, windows.vectors).float()
        states, posterior = rssm.observe(
            start or rssm.blank(len(frames), self.device),
            embeddings=embeddings,
            actions=policy.as_inputs(windows.actions),
            first=windows.first,
        )
        return Filtered(frames, states, posterior, rssm.prior(states.h))

    def decode(self, states: ModelState) -> Tensor:
        """[B, T] states to [B, T, ...] frames, in the range that the model sees them in."""
        with self.autocast():
            frames = self.decoder(ModelState(*(part.flatten(0, 1) for part in states)))
        return frames.float().unflatten(0, states.h.shape[:2])

    def squared_error(self, filtered: Filtered) -> Tensor:
        """The reconstruction's squared error, summed over each frame and averaged over frames."""
        frames = self.decode(filtered.states), filtered.frames
        decoded, seen = (x.movedim(2, -1).flatten() for x in frames)  # in the order of their memory
        return F.mse_loss(decoded, seen, reduction="sum") / filtered.frames.shape[:2].numel()

    def scaled(self, rewards: Tensor) -> Tensor:
        """Rewards in the unit that is learnt, which first follows them."""
        if self.scale.measured:
            self.scale.measure(rewards)
        return rewards / self.scale.divisor

    def objective_parameters(self) -> list[nn.Parameter]:
        """Those that the model's optimiser must train too."""
        if self.host is None:
            return []
        return [*self.projection.parameters(), *self.objectives.joint_parameters()]

    def context(self, windows: Windows[Tensor]) -> Context | None:
        """One random clip from each window, for the objectives; None if there are none."""
        if self.host is None:
            return None
        (count, length), ahead = windows.first.shape, self.run.future_frames
        starts = shares.drawn(partial(torch.randint, length - ahead), count, 1, device=self.device)
        rows = starts + torch.arange(ahead + 1, device=self.device)
        each = torch.arange(count, device=self.device)[:, None]
        clips = windows._replace(extras={}).map(lambda column: column[each, rows])
        valid = (clips.first | clips.terminal)[:, 1:].cumsum(dim=1) == 0
        actions, rewards = self.policy.as_inputs(clips.actions[:, 1:]), clips.rewards[:, 1:]
        return Context(self.host, clips.frames, actions, rewards, valid, clips.vectors)

    def with_objectives(self, loss: Tensor, context: Context | None) -> tuple[Tensor, Metrics]:
        """Add the mean of the objectives' losses to the model's scalar one."""
        if context is None:
            return loss, {}
        losses, metrics = self.objectives.add_to(loss.expand(len(context.frames)), context)
        return losses.mean(), metrics

    def finish_objectives(self, context: Context | None) -> Metrics:
        return {} if context is None else self.objectives.finish_update(context)

    def predict_frames(self, seen: Windows[Tensor], actions: Tensor) -> Tensor:
        state = ModelState(*(part[:, -1] for part in self.filter(seen).states))
        imagined = []
        for action in self.policy.as_inputs(actions).unbind(1):
            imagined.append(state := self.policy.rssm.imagine(state, action))
        return self.decode(stacked(imagined)).clamp(0, 1)


def summed(terms: Mapping[str, Tensor]) -> tuple[Tensor, Metrics]:
    """The sum of the terms' means, and each mean as a `loss/` to log."""
    means = {f"loss/{name}": term.mean() for name, term in terms.items()}
    return torch.stack(list(means.values())).sum(), {name: x.detach() for name, x in means.items()}
