"""The Q network, and how it acts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rl_repr.agents.base import Decision, Policy
from rl_repr.agents.rainbow.config import RainbowConfig
from rl_repr.agents.rainbow.support import largest_value, spread_atoms
from rl_repr.agents.reward_scale import RewardScale
from rl_repr.envs import EnvSpec
from rl_repr.networks.heads import QHead
from rl_repr.networks.latent_cache import LatentCache
from rl_repr.seeding import draw_seed

if TYPE_CHECKING:
    from rl_repr.config import Config


class RainbowPolicy(Policy):
    """An encoder and a Q head.

    Attributes:
        support: [atoms] C51's, in the unit of `scale`.
        reach: [1] the largest value that the returns so far allow, in the environment's units.
    """

    support: Tensor
    reach: Tensor

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__()
        assert isinstance(config.agent, RainbowConfig)
        self.config = agent = config.agent
        self.warmup_steps = config.replay.warmup_steps
        self.actions = spec.actions
        self.augmentation = config.augmentation
        self.encoder = config.build_encoder(spec)
        self.head = QHead(
            inputs=int(np.prod(self.encoder.latent_shape)),
            hidden=agent.hidden_size,
            actions=spec.actions,
            atoms=agent.atoms if agent.loss == "c51" else 1,
            dueling=agent.dueling,
            sigma=agent.noisy_sigma,
        )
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
            streams = filter(None, (self.head.value, self.head.advantage))
            self.scale.measure(returns, [stream.output for stream in streams])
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

    def player(
        self, rng: np.random.Generator, *, training: bool, greedy: bool = False
    ) -> RainbowPlayer:
        return RainbowPlayer(self, rng, training=training, greedy=greedy)

    def outputs(self, latent: Tensor | None, history: Tensor | None) -> dict[str, Tensor]:
        values = self.values(self.head(latent))
        return {"action": values.argmax(dim=1), "q_values": values * self.scale.divisor}

    @property
    def noisy_in_evaluation(self) -> bool:
        return self.config.eval_noise and self.config.noisy_sigma > 0

    def evaluation_settings(self) -> dict[str, float | bool]:
        noise = self.noisy_in_evaluation
        return {"epsilon": self.config.eval_epsilon, "noise": noise, "sampled": False}


class RainbowPlayer:
    """ε-greedy, under fresh parameter noise at every step; in evaluation, as `eval_noise` says."""

    def __init__(
        self, policy: RainbowPolicy, rng: np.random.Generator, *, training: bool, greedy: bool
    ) -> None:
        self._policy = policy
        self._rng = rng
        self._training = training
        self._eval_epsilon = 0 if greedy else policy.config.eval_epsilon
        noisy = training or (policy.noisy_in_evaluation and not greedy)
        self._noise = torch.Generator().manual_seed(draw_seed(rng)) if noisy else None
        self._cache = LatentCache(policy.encoder, policy.augmentation)

    @torch.inference_mode()
    def act(self, stacks: np.ndarray, run_step: int) -> Decision:
        policy, config = self._policy, self._policy.config
        epsilon = (
            config.epsilon(run_step - policy.warmup_steps) if self._training else self._eval_epsilon
        )
        explore = self._rng.random(len(stacks)) < epsilon
        random_actions = self._rng.integers(policy.actions, size=len(stacks))
        if explore.all():
            return Decision(random_actions, {})
        latent = self._cache.encode(stacks, policy.version)
        greedy = policy.values(policy.head(latent, self._noise)).argmax(dim=1).numpy()
        return Decision(np.where(explore, random_actions, greedy), {})
