"""PlaNet has no actor: it searches the model for each action."""

from functools import partial

import torch
from torch import Tensor, nn

from rl_repr.agents.planet.planner import plan
from rl_repr.agents.policy import Exploration
from rl_repr.agents.world_models.gaussian import GaussianPolicy
from rl_repr.agents.world_models.policy import chance_of
from rl_repr.agents.world_models.rssm import ModelState
from rl_repr.networks.chance import Chance


class PlaNetPolicy(GaussianPolicy):
    activation, reward_layers = nn.ReLU, 3
    why_not_exported = "it plans each action by a random search, which is not one graph"

    def seen(self, frames: Tensor, chance: Chance) -> Tensor:
        """Each pixel keeps its top bits, and uniform noise takes the place of the others."""
        levels = 2**self.config.bits
        pixels = super().seen(frames // (256 // levels), chance).movedim(2, -1) * 255
        return ((pixels + chance.uniform(pixels)) / levels).movedim(-1, 2)

    def choose(self, state: ModelState, exploration: Exploration | None) -> Tensor:
        """A search cannot do without noise, so greedy play uses the same noise at every step."""
        config = self.config
        chance = chance_of(exploration) if exploration else Chance(torch.Generator().manual_seed(0))
        return plan(
            partial(self.returns, state, chance=chance),
            (len(state.h), config.planning_steps, self.spec.actions),
            iterations=config.iterations,
            candidates=config.candidates,
            elites=config.elites,
            chance=chance,
        )[:, 0]

    def returns(self, start: ModelState, plans: Tensor, chance: Chance) -> Tensor:
        """The [N, J] returns of [N, J, K, A] plans from [N] states, by one rollout each."""
        state = ModelState(*(part.repeat_interleave(plans.shape[1], dim=0) for part in start))
        total, weight = torch.zeros(len(state.h)), torch.ones(len(state.h))
        for actions in plans.flatten(0, 1).unbind(1):
            features = (state := self.rssm.imagine(state, actions, chance)).features
            total += weight * self.reward_head(features).squeeze(1)
            weight *= self.discounts(features, self.config.discount)
        return total.view(plans.shape[:2])

    def evaluation_settings(self) -> dict[str, float | bool]:
        return super().evaluation_settings() | {"sampled": True}
