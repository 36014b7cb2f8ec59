"""SimPLe's video model (Figure 2 of its paper): the next frame and reward, given an action."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rl_repr.agents.simple.bits import BitPosterior, BitPrior, noisy_bits
from rl_repr.agents.simple.config import SimPLeConfig
from rl_repr.agents.simple.layers import Conv, Inject, Position, standardized
from rl_repr.compute import shares
from rl_repr.envs import EnvSpec
from rl_repr.networks.layers import in_fp32, xavier


class Prediction(NamedTuple):
    """Of one step from B frames.

    Attributes:
        pixels: [B, H, W, C, 256] logits of the next frame's bytes.
        rewards: [B, 3] logits of the signs −1, 0 and 1, or [B, 1] means.
        ends: [B] logits of the episode's end.
        bits_loss: [B] the prior's cross-entropy, where the true next frame was given.
    """

    pixels: Tensor
    rewards: Tensor
    ends: Tensor
    bits_loss: Tensor | None

    def frames(self) -> Tensor:
        """The [B, C, H, W] likeliest bytes."""
        return self.pixels.detach().max(dim=4).indices.byte().permute(0, 3, 1, 2)


class VideoModel(nn.Module):
    """An hourglass of convolutions on one frame and a memory of those before it."""

    at_reset = "kept"

    def __init__(self, config: SimPLeConfig, spec: EnvSpec) -> None:
        super().__init__()
        (colours, *sides), width, bits = spec.frame_shape, config.model_width, config.model_bits
        self.memory_shape, drops = (*sides, 2 * width // 3), config.model_dropout
        inputs = colours + self.memory_shape[2]
        self.memory = Conv(inputs, 2 * self.memory_shape[2], 3)
        self.inputs = nn.Sequential(nn.Linear(inputs, width), Position(*sides, width))  # type: ignore[call-arg]
        self.down, self.up, channels = nn.ModuleList(), nn.ModuleList(), width
        for _ in range(config.model_levels):
            wider, position = min(2 * channels, 8 * width), Position(*sides, channels)  # type: ignore[call-arg]
            halve = Conv(channels, wider, 4, 2), nn.ReLU(), nn.LayerNorm(wider, 1e-6)
            self.down.append(nn.Sequential(nn.Dropout(0.15 * drops), position, *halve))
            self.up.insert(0, _Up(wider, channels, spec.actions, position, 0.15 * drops))
            sides, channels = [-(-side // 2) for side in sides], wider

        self.with_action, self.with_bits = Inject(spec.actions, channels), Inject(bits, channels)
        self.posterior = BitPosterior(spec.frame_shape, spec.actions, width, bits)
        self.prior = BitPrior(sides[0] * sides[1] * channels, bits, 0.1 * drops)
        self.middle = nn.ModuleList(
            nn.Sequential(nn.Dropout(0.5 * drops), Conv(channels, channels, 3), nn.ReLU())
            for _ in range(2)
        )
        self.middle_norm = nn.LayerNorm(channels, 1e-6)
        self.pixels = nn.Linear(width, colours * 256)
        outputs = (3 if config.reward_signs else 1) + 1
        self.outcome = nn.Sequential(
            nn.Linear(channels + width, 128), nn.ReLU(), nn.Linear(128, outputs)
        )
        xavier(self).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def blank_memory(self, frames: Tensor) -> Tensor:
        """The [B, H, W, channels] memory before the first of [B, ...] frames."""
        return torch.zeros(len(frames), *self.memory_shape, device=frames.device)

    def remember(self, memory: Tensor, frames: Tensor) -> Tensor:
        """The memory after [B, C, H, W] bytes. It does not depend on the actions."""
        gate, new = (
            self.memory(torch.cat([memory, standardized(frames)], dim=3)).float().chunk(2, dim=3)
        )
        return new.tanh().lerp(memory, gate.sigmoid())

    def forward(
        self,
        memory: Tensor,
        frames: Tensor,
        actions: Tensor,
        truth: tuple[Tensor, Tensor] | None = None,
    ) -> Prediction:
        """Predict what follows [B, C, H, W] bytes and [B, A] one-hot actions.

        Args:
            memory: Of the frames before these.
            truth: In training, the true next frames, which choose the bits, and the annealing's
                progress from 0 to 1. Otherwise the bits are drawn from their prior.
        """
        seen, skips = standardized(frames), []
        maps = self.inputs(torch.cat([seen, memory], dim=3))
        for halve in self.down:
            skips.append(maps)
            maps = halve(maps)
        before_bits = self.with_action(maps, actions)

        features, bits_loss = before_bits.flatten(1).float(), None
        with in_fp32(features):
            bits = self.prior.sample(features)
        if truth is None:
            bottleneck = self.with_bits(before_bits, bits)
        else:
            following, progress = truth
            logits = self.posterior(seen, standardized(following), actions).float()
            with in_fp32(features):
                bits_loss = self.prior.loss(features, logits)
            bits = noisy_bits(logits, from_prior=bits, progress=progress)
            # Some samples get no bits, so that the model does not lean on them for everything.
            chance = shares.drawn_like(torch.rand_like, maps[:, :1, :1, :1])
            gets_bits = chance < 0.8 * (2 * progress).clamp(max=1)
            bottleneck = torch.where(gets_bits, self.with_bits(before_bits, bits), before_bits)

        maps = self.middle[0](bottleneck)
        maps = self.middle_norm(maps + self.middle[1](maps))
        for double in self.up:
            maps = double(maps, actions, skips.pop())
        pooled = torch.cat([x.float().mean(dim=(1, 2)) for x in (bottleneck, maps)], dim=1)
        with in_fp32(pooled):
            outcome = self.outcome(pooled)
        pixels = self.pixels(maps).float().unflatten(3, (-1, 256))
        return Prediction(pixels, outcome[:, :-1], outcome[:, -1], bits_loss)


class _Up(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, actions: int, position: Position, dropout: float
    ) -> None:
        super().__init__()
        self.dropout, self.with_action = nn.Dropout(dropout), Inject(actions, inputs)
        self.double_size = nn.ConvTranspose2d(inputs, outputs, 4, 2, padding=1)
        self.norm, self.position = nn.LayerNorm(outputs, 1e-6), position

    def forward(self, maps: Tensor, actions: Tensor, skip: Tensor) -> Tensor:
        maps = self.with_action(self.dropout(maps), actions).permute(0, 3, 1, 2)
        maps = self.double_size(maps).relu().permute(0, 2, 3, 1)
        return self.position(self.norm(maps[:, : skip.shape[1], : skip.shape[2]] + skip))
