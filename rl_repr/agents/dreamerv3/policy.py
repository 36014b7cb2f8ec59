"""DreamerV3's encoders, recurrent model and actor."""

import math

import torch
from torch import Tensor

from rl_repr.agents.dreamerv3.networks import build_rssm, perceptron
from rl_repr.agents.policy import Decision, Exploration
from rl_repr.agents.ppo.networks import ActionModel
from rl_repr.agents.world_models.policy import WorldModelPolicy, chance_of
from rl_repr.agents.world_models.rssm import Categoricals, ModelState
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.networks.chance import Chance
from rl_repr.networks.distributions import Distribution, Gaussian
from rl_repr.networks.two_hot import symlog


class DreamerV3Policy(WorldModelPolicy):
    """It samples the actor from the first step on, and in evaluation too."""

    def __init__(self, run: RunConfig, spec: EnvSpec) -> None:
        super().__init__(run, spec)
        sizes, self.normalizer = self.config.sizes, None
        self.sizes = sizes = sizes._replace(depth=run.encoder.depth_in_effect or sizes.depth)
        hidden, embedding = sizes.hidden_size, 0
        if run.env.main != "state":
            self.encoder = run.with_settings("encoder", depth=sizes.depth).build_encoder(spec)
            embedding += math.prod(self.encoder.latent_shape)
        if run.env.has_vector:
            self.vector_encoder = perceptron(spec.vector_size or spec.frame_shape[0], hidden, 3)
            embedding += hidden
        self.latents = Categoricals(self.config.latents, sizes.classes)
        self.rssm = build_rssm(sizes, self.latents, embedding=embedding, actions=spec.actions)
        outputs = spec.actions * (2 if spec.continuous else 1)
        self.actor = perceptron(self.rssm.feature_size, hidden, 3, outputs, output_scale=0.01)
        self.choices = None if spec.continuous else ActionModel(spec)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def seen(self, frames: Tensor, chance: Chance) -> Tensor:
        return symlog(frames) if self.encoder is None else super().seen(frames, chance)

    def embed(self, frames: Tensor, vectors: Tensor | None) -> Tensor:
        if self.encoder is None:
            return self.vector_encoder(frames)
        images = super().embed(frames, None)
        if vectors is None:
            return images
        return torch.cat([self.vector_encoder(symlog(vectors)), images], dim=-1)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Distribution:
        """The actor's distribution in [N, features] states."""
        outputs = self.actor(features)
        if self.choices is not None:
            return self.choices(outputs, mask)
        mean, spread = outputs.chunk(2, dim=1)
        return Gaussian(mean.tanh(), (0.1 + 0.9 * (spread + 2).sigmoid()).log())

    def decide(
        self, state: ModelState, mask: Tensor | None, exploration: Exploration | None
    ) -> Decision:
        distribution = self(state.features, mask)
        actions = sample(distribution, chance_of(exploration))
        if self.spec.continuous:
            actions = actions.clamp(-1, 1)
        return Decision(actions, self.packed(state) if exploration else distribution._asdict())

    def packed(self, state: ModelState) -> dict[str, Tensor]:
        """States as replay keeps them. h lies in [−1, 1], where half precision is enough."""
        return {"h": state.h.detach().half(), "z": self.latents.indices(state.z).byte()}

    def unpacked(self, extras: dict[str, Tensor]) -> ModelState:
        return ModelState(extras["h"].float(), self.latents.one_hot(extras["z"]))

    def evaluation_settings(self) -> dict[str, float | bool]:
        return super().evaluation_settings() | {"sampled": True}


def sample(distribution: Distribution, chance: Chance) -> Tensor:
    if isinstance(distribution, Gaussian):
        return distribution.mean + distribution.log_std.exp() * chance.normal(distribution.mean)
    return chance.choose(distribution.log_probabilities)
