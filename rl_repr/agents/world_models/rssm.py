"""The recurrent state-space model (Hafner et al. 2019), with Gaussian or categorical latents.

h = core(h, z, action)        prior p(z | h)        posterior q(z | h, embedding)
"""

from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.networks.chance import LEARNING, Chance


class ModelState(NamedTuple):
    """The [..., H] recurrent part and the [..., Z] stochastic part."""

    h: Tensor
    z: Tensor

    @property
    def features(self) -> Tensor:
        """[..., H + Z], which every head takes."""
        return torch.cat(self, dim=-1)

    def as_starts(self) -> "ModelState":
        """Each of [B, T] states as the start of an imagined rollout, without gradients."""
        return ModelState(*(part.detach().flatten(0, 1) for part in self))


def stacked(states: list[ModelState]) -> ModelState:
    """T states of [B, ...] as one of [B, T, ...]."""
    return ModelState(*(torch.stack(parts, dim=1) for parts in zip(*states, strict=True)))


class Latents(Protocol):
    """The distribution of a z of `size` numbers, which a network gives by `outputs` numbers."""

    @property
    def size(self) -> int: ...

    @property
    def outputs(self) -> int: ...

    def sample(self, outputs: Tensor, chance: Chance) -> Tensor:
        """[..., outputs] to [..., size]. Gradients pass through the sample."""

    def kl(self, *, posterior: Tensor, prior: Tensor) -> Tensor:
        """The [...] divergences KL(posterior ‖ prior), summed over the latents."""


class Gaussians(NamedTuple):
    """Independent normal numbers, with deviations of at least 0.1."""

    size: int

    @property
    def outputs(self) -> int:
        return 2 * self.size

    def sample(self, outputs: Tensor, chance: Chance) -> Tensor:
        mean, std = self._moments(outputs)
        return mean + std * chance.normal(mean)

    def kl(self, *, posterior: Tensor, prior: Tensor) -> Tensor:
        (mean, std), (prior_mean, prior_std) = self._moments(posterior), self._moments(prior)
        ratio, gap = std / prior_std, (mean - prior_mean) / prior_std
        return ((ratio.square() + gap.square() - 1) / 2 - ratio.log()).sum(dim=-1)

    def _moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = outputs.chunk(2, dim=-1)
        return mean, F.softplus(spread) + 0.1


class Categoricals(NamedTuple):
    """One-hot choices. One part in a hundred is uniform, which keeps the KL finite."""

    variables: int
    classes: int

    @property
    def size(self) -> int:
        return self.variables * self.classes

    @property
    def outputs(self) -> int:
        return self.size

    def sample(self, outputs: Tensor, chance: Chance) -> Tensor:
        probabilities = self._probabilities(outputs)
        chosen = self.one_hot(chance.choose(probabilities.detach().log()))
        if not outputs.requires_grad:
            return chosen
        return chosen + (probabilities - probabilities.detach()).flatten(-2)  # straight through

    def kl(self, *, posterior: Tensor, prior: Tensor) -> Tensor:
        q, p = self._probabilities(posterior), self._probabilities(prior)
        return (q * (q.log() - p.log())).sum(dim=(-2, -1))

    def one_hot(self, indices: Tensor) -> Tensor:
        """[..., variables] classes to a [..., size] sample."""
        classes = torch.arange(self.classes, device=indices.device)
        return (indices[..., None] == classes).float().flatten(-2)

    def indices(self, z: Tensor) -> Tensor:
        return z.unflatten(-1, self).argmax(dim=-1)

    def _probabilities(self, outputs: Tensor) -> Tensor:
        return 0.99 * outputs.unflatten(-1, self).softmax(dim=-1) + 0.01 / self.classes


class RSSM(nn.Module):
    """Each agent brings its own layers.

    Args:
        core: Maps a `ModelState` and [B, A] actions to the next [B, recurrent_size] h.
        prior: Maps h to the `latents`' outputs.
        posterior: The same from h and an embedding side by side. Its first layer is linear.
    """

    def __init__(
        self,
        *,
        core: nn.Module,
        prior: nn.Sequential,
        posterior: nn.Sequential,
        latents: Latents,
        recurrent_size: int,
    ) -> None:
        super().__init__()
        self.core, self.prior, self.posterior = core, prior, posterior
        self.latents, self.recurrent_size = latents, recurrent_size
        self.feature_size = recurrent_size + latents.size

    def blank(self, count: int, device: torch.device | None = None) -> ModelState:
        sizes = self.recurrent_size, self.latents.size
        return ModelState(*(torch.zeros(count, size, device=device) for size in sizes))

    def observe(
        self,
        state: ModelState,
        *,
        embeddings: Tensor,
        actions: Tensor,
        first: Tensor,
        chance: Chance = LEARNING,
    ) -> tuple[ModelState, Tensor]:
        """Filter T frames. Return their [B, T] posterior states, and the posterior's outputs.

        Args:
            state: [B] before the first of them.
            embeddings: [B, T, E].
            actions: [B, T, A] that led to each frame.
            first: [B, T] bool. An episode begins from a state and an action of zeros.
        """
        joint, *rest = self.posterior
        # The embeddings' share of the first layer needs no state, so it is one large product.
        of_h, of_embedding = joint.get_parameter("weight").tensor_split([self.recurrent_size], 1)
        evidence = F.linear(embeddings, of_embedding, joint.get_parameter("bias"))
        states, posteriors = [], []
        for seen, action, begins in zip(
            evidence.unbind(1), actions.unbind(1), first[..., None].unbind(1), strict=True
        ):
            h, z, action = (torch.where(begins, 0.0, x) for x in (*state, action))
            h = self.core(ModelState(h, z), action)
            outputs = torch.addmm(seen, h, of_h.T)
            for layer in rest:
                outputs = layer(outputs)
            states.append(state := ModelState(h, self.latents.sample(outputs, chance)))
            posteriors.append(outputs)
        return stacked(states), torch.stack(posteriors, dim=1)

    def imagine(self, state: ModelState, actions: Tensor, chance: Chance = LEARNING) -> ModelState:
        """Take one step from [B] states with [B, A] actions, and sample the prior."""
        h = self.core(state, actions)
        return ModelState(h, self.latents.sample(self.prior(h), chance))
