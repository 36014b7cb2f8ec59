"""The Q network, and how it acts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rl_repr.agents.base import Decision, Policy
from rl_repr.agents.rainbow.config import RainbowConfig
from rl_repr.envs import EnvSpec
from rl_repr.networks.heads import QHead
from rl_repr.networks.latent_cache import LatentCache
from rl_repr.seeding import draw_seed

if TYPE_CHECKING:
    from rl_repr.config import Config


class RainbowPolicy(Policy):
    """An encoder and a Q head."""

    support: Tensor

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
        support = torch.linspace(agent.value_min, agent.value_max, agent.atoms)
        self.register_buffer("support", support, persistent=False)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def values(self, outputs: Tensor) -> Tensor:
        """The head's [..., atoms] outputs as [...] expected returns."""
        if self.config.loss == "c51":
            return outputs.softmax(dim=-1) @ self.support
        return outputs.squeeze(-1)

    def player(
        self, rng: np.random.Generator, *, training: bool, greedy: bool = False
    ) -> RainbowPlayer:
        return RainbowPlayer(self, rng, training=training, greedy=greedy)

    def outputs(self, latent: Tensor | None, history: Tensor | None) -> dict[str, Tensor]:
        values = self.values(self.head(latent))
        return {"action": values.argmax(dim=1), "q_values": values}

    def evaluation_settings(self) -> dict[str, float | bool]:
        return {"epsilon": self.config.eval_epsilon, "noise": False, "sampled": False}


class RainbowPlayer:
    """ε-greedy; in training, under fresh parameter noise at every step."""

    def __init__(
        self, policy: RainbowPolicy, rng: np.random.Generator, *, training: bool, greedy: bool
    ) -> None:
        self._policy = policy
        self._rng = rng
        self._training = training
        self._eval_epsilon = 0 if greedy else policy.config.eval_epsilon
        self._noise = torch.Generator().manual_seed(draw_seed(rng)) if training else None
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
