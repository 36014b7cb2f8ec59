"""The Q network, and how it acts."""

import math

import torch
from torch import Tensor

from rl_repr.agents.policy import Decision, Exploration, Observation, Policy, State
from rl_repr.agents.rainbow.support import largest_value, spread_atoms
from rl_repr.agents.reward_scale import RewardScale
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.networks.distributions import EpsilonGreedy, best_actions
from rl_repr.networks.heads import QHead
from rl_repr.networks.layers import RELU_GAIN, orthogonal, xavier


class RainbowPolicy(Policy):
    """An encoder and a Q head.

    Attributes:
        support: [atoms] C51's, in the unit of `scale`.
        reach: [1] the largest value that the returns so far allow, in the environment's units.
    """

    support: Tensor
    reach: Tensor

    def __init__(self, run: RunConfig, spec: EnvSpec) -> None:
        super().__init__(run, spec)
        agent = self.config
        self.encoder = run.build_encoder(spec, state_width=agent.hidden_size)
        self.head = QHead(
            inputs=math.prod(self.encoder.latent_shape),
            hidden=agent.hidden_size,
            actions=spec.actions,
            atoms=agent.atoms if agent.loss == "c51" else 1,
            dueling=agent.dueling,
            sigma=agent.noisy_sigma,
            vector=self.vector_size,
            shared=agent.shared_hidden,
        )
        if agent.initialisation == "orthogonal":
            orthogonal(self.encoder.built_in_parts(), RELU_GAIN)
        elif agent.initialisation == "xavier":
            xavier(self.encoder.built_in_parts().append(self.head))
        self.scale = RewardScale(measured=agent.measures_returns)
        moves = agent.loss == "c51" and agent.measures_returns
        self.register_buffer("reach", torch.zeros(1), persistent=moves)
        if agent.value_min is None or agent.value_max is None:
            support = self._measured_support()
        else:
            support = torch.linspace(agent.value_min, agent.value_max, agent.atoms)
        self.register_buffer("support", support, persistent=moves)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def measure(self, *, returns: Tensor, factors: Tensor) -> None:
        """Fit the unit, and C51's atoms, to [B] more returns and factors from `n_step_return`."""
        if self.config.loss == "huber":
            self.scale.measure(returns, self.head.outputs())
        else:
            self.scale.measure(returns)
            self.reach.clamp_(min=largest_value(returns=returns, factors=factors))
            self.support.copy_(self._measured_support())

    def _measured_support(self) -> Tensor:
        """Symmetric, so that what meant 0 still does when it grows; unless an end is set."""
        config, unit = self.config, self.scale.divisor
        high = (self.reach / unit).clamp(min=1)
        low = -high
        if config.value_min is not None:
            low = config.value_min / unit
            high = high.maximum(low + low.abs())
        if config.value_max is not None:
            high = config.value_max / unit
            low = low.minimum(high - high.abs())
        return spread_atoms(low=low, high=high, atoms=config.atoms)

    def values(self, outputs: Tensor) -> Tensor:
        """The head's [..., atoms] outputs as [...] expected returns, in the unit of `scale`."""
        if self.config.loss == "c51":
            return outputs.softmax(dim=-1) @ self.support
        return outputs.squeeze(-1)

    def act(
        self, observation: Observation, state: State, first: Tensor, exploration: Exploration | None
    ) -> tuple[Decision, State]:
        """It is ε-greedy, under fresh parameter noise at every step."""
        _, vector, mask = observation
        if exploration is None:
            latent, state = self.encode(observation, state, first)
            values = self.values(self.head(latent, vector=vector))
            extras = {"q_values": values * self.scale.divisor}
            return Decision(best_actions(values, mask), extras), state
        epsilon, noisy = self.config.eval_epsilon, self.noisy_in_evaluation
        if exploration.training:
            epsilon, noisy = self.config.epsilon(exploration.steps - self.warmup_steps), True
        noise = exploration.generator if noisy else None
        choice = EpsilonGreedy(
            epsilon, exploration.rng, rows=len(first), actions=self.spec.actions, mask=mask
        )
        if choice.explores.all():
            return Decision(choice.random_actions, {}), state
        latent, state = self.encode(observation, state, first)
        return Decision(choice.choose(self.values(self.head(latent, noise, vector))), {}), state

    @property
    def noisy_in_evaluation(self) -> bool:
        return self.config.eval_noise and self.config.noisy_sigma > 0

    def evaluation_settings(self) -> dict[str, float | bool]:
        noise = self.noisy_in_evaluation
        return {"epsilon": self.config.eval_epsilon, "noise": noise, "sampled": False}
