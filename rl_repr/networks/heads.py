"""Heads: from a latent volume to action values, or to a policy and a state value."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from rl_repr.networks.layers import RELU_GAIN, flatten, in_fp32, orthogonal
from rl_repr.networks.linear import Linear, linear

# A generator, or what `QHead.draw` took from one beforehand; None switches the noise off.
Noise = torch.Generator | list[Tensor] | None

_VECTOR_FEATURES = 128


class Head(nn.Module, ABC):
    """The layers after the encoder. Objectives share the first of them, the *projection*."""

    projection_size: int

    @abstractmethod
    def project(self, latent: Tensor) -> Tensor:
        """Map [B, d, h, w] to [B, projection_size]."""


def vector_input(size: int, hidden: int) -> nn.Module | None:
    """Layers that map the vector beside an image to a term of a hidden layer's input.

    A few numbers would be drowned among a latent's thousands, so they get weights of their own.
    The projection leaves them out, so objectives work on the images alone.
    """
    if not size:
        return None
    first, second = nn.Linear(size, _VECTOR_FEATURES), nn.Linear(_VECTOR_FEATURES, hidden)
    return nn.Sequential(first, nn.ReLU(), second)


class NoisyLinear(nn.Linear):
    """A linear layer with factorised Gaussian noise (Fortunato et al. 2018).

    Each call draws new noise. With `sigma` 0, this is an ordinary linear layer.
    """

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__(inputs, outputs)
        self.noisy = sigma > 0
        if self.noisy:
            start = sigma / math.sqrt(inputs)
            self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), start))
            self.bias_sigma = nn.Parameter(torch.full((outputs,), start))

    def draw(self, generator: torch.Generator) -> Tensor:
        """Draw the [inputs + outputs] normal numbers for one forward pass."""
        size = self.in_features + self.out_features
        return torch.randn(size, generator=generator, device=generator.device)

    def forward(self, features: Tensor, noise: Noise = None) -> Tensor:
        """Map [B, inputs] to [B, outputs]. The whole batch shares one draw of noise."""
        mean = linear(features, self.weight, self.bias)
        if noise is None or not self.noisy:
            return mean
        sizes = [self.in_features, self.out_features]
        normal = noise.pop(0) if isinstance(noise, list) else self.draw(noise)
        noise_in, noise_out = (normal.sign() * normal.abs().sqrt()).split(sizes)
        # This equals using weight + weight_sigma·(noise_out ⊗ noise_in), without forming it.
        return mean + linear(features * noise_in, self.weight_sigma, self.bias_sigma) * noise_out


class Stream(nn.Module):
    """Two layers with a ReLU between."""

    def __init__(self, inputs: int, hidden: int, outputs: int, sigma: float, vector: int) -> None:
        super().__init__()
        self.hidden = NoisyLinear(inputs, hidden, sigma)
        self.output = NoisyLinear(hidden, outputs, sigma)
        self.vector = vector_input(vector, hidden)

    def forward(self, features: Tensor, noise: Noise, vector: Tensor | None) -> Tensor:
        return self.output(self.activations(features, noise, vector), noise)

    def activations(self, features: Tensor, noise: Noise, vector: Tensor | None) -> Tensor:
        hidden = self.hidden(features, noise)
        return (hidden if self.vector is None else hidden + self.vector(vector)).relu()


class QHead(Head):
    """Gives the logits of each action's value distribution or, with one atom, its value.

    Args:
        shared: The value has no hidden layer of its own, but reads that of the advantages.
    """

    value: Stream | NoisyLinear | None

    def __init__(
        self,
        *,
        inputs: int,
        hidden: int,
        actions: int,
        atoms: int,
        dueling: bool,
        sigma: float,
        vector: int = 0,
        shared: bool = False,
    ) -> None:
        super().__init__()
        self.atoms = atoms
        self.advantage = Stream(inputs, hidden, actions * atoms, sigma, vector)
        if dueling and shared:
            self.value = NoisyLinear(hidden, atoms, sigma)
        else:
            self.value = Stream(inputs, hidden, atoms, sigma, vector) if dueling else None
        self.projection_size = hidden * len(self._streams())

    def outputs(self) -> list[nn.Module]:
        """The last layers."""
        parts = filter(None, (self.value, self.advantage))
        return [part.output if isinstance(part, Stream) else part for part in parts]

    def _streams(self) -> list[Stream]:
        return [part for part in (self.value, self.advantage) if isinstance(part, Stream)]

    def draw(self, generator: torch.Generator) -> list[Tensor]:
        """Draw one forward pass's noise in advance, since compiled code cannot use a generator."""
        layers = (layer for layer in self.modules() if isinstance(layer, NoisyLinear))
        return [layer.draw(generator) for layer in layers if layer.noisy]

    def forward(self, latent: Tensor, noise: Noise = None, vector: Tensor | None = None) -> Tensor:
        """Map [B, d, h, w], and the [B, n] vector if there is one, to [B, actions, atoms]."""
        features = flatten(latent)
        hidden = self.advantage.activations(features, noise, vector)
        advantage = self.advantage.output(hidden, noise).unflatten(1, (-1, self.atoms))
        if self.value is None:
            return advantage
        own = isinstance(self.value, Stream)
        value = self.value(features, noise, vector) if own else self.value(hidden, noise)
        return value.unsqueeze(1) + advantage - advantage.mean(dim=1, keepdim=True)

    def project(self, latent: Tensor) -> Tensor:
        """Apply the streams' first layers, without noise or a ReLU."""
        features = flatten(latent)
        return torch.cat([stream.hidden(features) for stream in self._streams()], dim=1)


class ActorCriticHead(Head):
    """One hidden layer, which the policy and the value share.

    Args:
        vector: The size of the vector beside the latent, if there is one.
        memory: The size of what a recurrent layer appends to the hidden layer's features.
    """

    def __init__(
        self, *, inputs: int, hidden: int, actions: int, vector: int = 0, memory: int = 0
    ) -> None:
        super().__init__()
        self.hidden = orthogonal(Linear(inputs, hidden), RELU_GAIN)
        self.policy = orthogonal(nn.Linear(hidden + memory, actions), 0.01)
        self.value = orthogonal(nn.Linear(hidden + memory, 1), 1)
        self.vector = vector_input(vector, hidden)
        self.projection_size = hidden

    @property
    def value_output(self) -> nn.Module:
        return self.value

    def project(self, latent: Tensor) -> Tensor:
        return self.hidden(flatten(latent))

    def features(self, latent: Tensor, vector: Tensor | None = None) -> Tensor:
        """Map [B, d, h, w], and the [B, n] vector if there is one, to [B, hidden]."""
        hidden = self.project(latent)
        return (hidden if self.vector is None else hidden + self.vector(vector)).relu().float()

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Map [B, hidden + memory] to [B, actions] outputs and [B] values."""
        with in_fp32(features):
            return self.policy(features), self.value(features).squeeze(1)
