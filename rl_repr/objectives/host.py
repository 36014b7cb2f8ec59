"""What an objective gets from its agent: the networks (`Host`) and each batch (`Context`)."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rl_repr.compute.optimization import frozen_copy, move_towards
from rl_repr.envs import EnvSpec
from rl_repr.experience import Clips
from rl_repr.networks.augment import AugmentationConfig, Augmented, Draw, augment
from rl_repr.networks.encoders import Encoder, Encoding
from rl_repr.networks.heads import Head


class View(NamedTuple):
    """A batch of stacks, augmented and encoded. It has the fields of `Augmented` and `Encoding`."""

    pixels: Tensor
    inputs: Tensor
    draw: Draw
    latent: Tensor
    frame_latents: Tensor | None


@dataclass(frozen=True)
class Host:
    """The agent's augmentation, encoder and head, as its objectives use them.

    Attributes:
        spec: The shapes of the environment's frames and actions.
        autocast: Wraps convolutions, so that they run in bf16 where the learner uses it.
        target: The same for the agent's target network, or None if it has none.
    """

    encoder: Encoder
    head: Head
    spec: EnvSpec
    augmentation: AugmentationConfig
    autocast: Callable[[], torch.autocast]
    target: "Host | None" = None

    def with_target(self, encoder: Encoder, head: Head) -> "Host":
        return replace(self, target=replace(self, encoder=encoder, head=head))

    def augment(self, stacks: Tensor, like: View | None = None) -> Augmented:
        """Augment [B, F, C, H, W] bytes at random. With `like`, reuse that view's translation."""
        given = None if like is None else Draw(translation=like.draw.translation)
        return augment(stacks, self.augmentation, given)

    def encode(self, inputs: Tensor) -> Encoding:
        """Encode [B, F, C, H, W] floats."""
        with self.autocast():
            return self.encoder(inputs)

    def view(self, stacks: Tensor, like: View | None = None) -> View:
        """Augment [B, F, C, H, W] bytes as `augment` does, and encode them."""
        augmented = self.augment(stacks, like)
        return View(*augmented, *self.encode(augmented.inputs))

    def project(self, latent: Tensor) -> Tensor:
        """Map [B, d, h, w] to [B, head.projection_size] with the head's first layer."""
        return self.head.project(latent)

    def action_vectors(self, actions: Tensor) -> Tensor:
        """Convert [B, K, ...] actions to [B, K, spec.actions] floats, one-hot in each part."""
        return action_vectors(actions, self.spec)


def action_vectors(actions: Tensor, spec: EnvSpec) -> Tensor:
    """`Host.action_vectors`, for networks that have no host."""
    if spec.continuous:
        return actions
    counts = spec.choices or (spec.actions,)
    parts = actions.split(1, dim=-1) if spec.choices else [actions[..., None]]
    choices = (torch.arange(count, device=actions.device) for count in counts)
    return torch.cat(list(map(torch.eq, parts, choices)), dim=-1).float()


class MovingAverage(nn.Module):
    """An exponential moving average of a host's networks, available as `host`.

    Call `update` after each update of the online networks.

    Args:
        rate: The fraction by which one update moves the average towards the online weights.
    """

    def __init__(self, online: Host, rate: float) -> None:
        super().__init__()
        self.online, self.rate = online, rate
        self.encoder, self.head = frozen_copy(online.encoder), frozen_copy(online.head)
        self.host = replace(online, encoder=self.encoder, head=self.head, target=None)

    def update(self) -> None:
        move_towards(self.encoder, self.online.encoder, self.rate)
        move_towards(self.head, self.online.head, self.rate)


@dataclass
class Context:
    """A batch of B sampled steps, each with the K steps after it. It caches encoded views.

    Attributes:
        frames: [B, F + K, C, H, W] bytes: the stack that the step acted on, then the next frames.
        actions: [B, K, A] vectors; action k leads from stack k to stack k + 1.
        rewards: [B, K] raw rewards.
        valid: [B, K] bool, True where stack k + 1 belongs to the step's episode and life.
        vectors: [B, F + K, D] for each of `frames`, where a vector comes with each image.
    """

    host: Host
    frames: Tensor
    actions: Tensor
    rewards: Tensor
    valid: Tensor
    vectors: Tensor | None = None
    _views: dict[int, View] = field(default_factory=dict, init=False)  # by steps ahead

    @classmethod
    def of_clips(cls, host: Host, clips: Clips[Tensor]) -> "Context":
        ahead = clips.frames.shape[1] - host.encoder.stack_shape[0]
        actions = host.action_vectors(clips.actions[:, :ahead])
        valid = (clips.valid & ~clips.terminal)[:, :ahead]
        return cls(host, clips.frames, actions, clips.rewards[:, :ahead], valid, clips.vectors)

    def stack(self, steps: int = 0) -> Tensor:
        """Return the [B, F, C, H, W] bytes of the stack that many steps after the sampled one."""
        depth = self.host.encoder.stack_shape[0]
        if not 0 <= steps <= self.frames.shape[1] - depth:
            raise IndexError(
                f"The batch holds {self.frames.shape[1] - depth} frame(s) after the sampled stack, "
                f"so there is no stack {steps}. Raise the objective's future_frames."
            )
        return self.frames[:, steps : steps + depth]

    def vector(self, steps: int = 0) -> Tensor | None:
        """Return the [B, F·D] vectors that come with that stack, or None if there are none."""
        depth = self.host.encoder.stack_shape[0]
        return None if self.vectors is None else self.vectors[:, steps : steps + depth].flatten(1)

    @property
    def query(self) -> View:
        """The sampled stack, augmented and encoded with gradients. The agent's loss shares it."""
        if 0 not in self._views:
            self._views[0] = self.host.view(self.stack())
        return self._views[0]

    def regrouped(self, change: Callable[..., Any]) -> "Context":
        """The same steps and views, through `shares.whole` or `shares.own`."""
        columns = self.frames, self.actions, self.rewards, self.valid, self.vectors
        context = Context(self.host, *change(columns))
        for steps, view in self._views.items():
            draw = change(view.draw._replace(gain=None), dim=1)._replace(
                gain=change(view.draw.gain)
            )
            context._views[steps] = change(view._replace(draw=Draw()))._replace(draw=draw)
        return context

    def adopt_views(self, other: "Context") -> None:
        self._views = other._views | self._views

    def following(self, steps: int = 1) -> View:
        """Return a later stack, augmented and encoded by the online encoder without gradients."""
        if steps not in self._views:
            query = self.query
            with torch.no_grad():
                self._views[steps] = self.host.view(self.stack(steps), like=query)
        return self._views[steps]
