"""Dreamer's actor, on the state of PlaNet's model."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.agents.policy import Exploration
from rl_repr.agents.world_models.gaussian import GaussianPolicy
from rl_repr.agents.world_models.policy import chance_of
from rl_repr.agents.world_models.rssm import ModelState
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.networks.chance import Chance
from rl_repr.networks.distributions import SquashedGaussian

_MEAN_BOUND = 5
_STD_OFFSET = math.log(math.expm1(5))  # so that the deviation starts at 5
_MODE_SAMPLES = 100


class DreamerPolicy(GaussianPolicy):
    activation, reward_layers = nn.ELU, 2

    def __init__(self, run: RunConfig, spec: EnvSpec) -> None:
        super().__init__(run, spec)
        self.actor = self.head(4, 2 * spec.actions)

    def forward(self, features: Tensor) -> SquashedGaussian:
        """The actor's distribution in [N, features] states."""
        mean, spread = self.actor(features).chunk(2, dim=1)
        std = F.softplus(spread + _STD_OFFSET) + 1e-4
        return SquashedGaussian(_MEAN_BOUND * (mean / _MEAN_BOUND).tanh(), std.log())

    def sample(self, features: Tensor, chance: Chance) -> Tensor:
        """[N, A] actions, through which gradients reach the actor."""
        mean, log_std = self(features)
        return (mean + log_std.exp() * chance.normal(mean)).tanh()

    def choose(self, state: ModelState, exploration: Exploration | None) -> Tensor:
        """Evaluation takes the likeliest of 100 samples, and greedy play the tanh of the mean."""
        chance = chance_of(exploration)
        if exploration is None or exploration.training:
            return self.sample(state.features, chance)
        many = SquashedGaussian(*(x.repeat(_MODE_SAMPLES, 1) for x in self(state.features)))
        actions, densities = many.rsample(chance.normal(many.mean))
        best, rows = densities.view(_MODE_SAMPLES, -1).argmax(dim=0), torch.arange(len(state.h))
        return actions.unflatten(0, (_MODE_SAMPLES, -1))[best, rows]

    def evaluation_settings(self) -> dict[str, float | bool]:
        return super().evaluation_settings() | {"sampled": True}
