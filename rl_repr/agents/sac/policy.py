"""The encoder and the actor, and how they act."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rl_repr.agents.base import Decision, Policy
from rl_repr.agents.sac.config import SACConfig
from rl_repr.agents.sac.networks import Actor
from rl_repr.envs import EnvSpec
from rl_repr.networks.latent_cache import LatentCache

if TYPE_CHECKING:
    from rl_repr.config import Config


class SACPolicy(Policy):
    """Its actions lie in [−1, 1]; environments map them onto their own bounds."""

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__()
        assert isinstance(config.agent, SACConfig)
        self.actions = spec.actions
        self.random_steps = config.warmup_steps
        self.augmentation = config.augmentation
        self.encoder = config.build_encoder(spec)
        centre_only = config.agent.centre_taps and "agent.centre_taps" not in config.unused()
        self.encoder.make_orthogonal(centre_only=centre_only)
        self.actor = Actor(config.agent, self.encoder, spec.actions)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def player(
        self, rng: np.random.Generator, *, training: bool, greedy: bool = False
    ) -> SACPlayer:
        return SACPlayer(self, rng, training=training)

    def outputs(self, latent: Tensor | None, history: Tensor | None) -> dict[str, Tensor]:
        return {"action": self.actor(latent)[0].tanh()}

    def evaluation_settings(self) -> dict[str, float | bool]:
        return {"epsilon": 0, "noise": False, "sampled": False}


class SACPlayer:
    """In training it acts uniformly through the warm-up, then samples; else it takes the mean."""

    def __init__(self, policy: SACPolicy, rng: np.random.Generator, *, training: bool) -> None:
        self._policy = policy
        self._rng = rng
        self._training = training
        self._cache = LatentCache(policy.encoder, policy.augmentation)

    @torch.inference_mode()
    def act(self, stacks: np.ndarray, run_step: int) -> Decision:
        policy, shape = self._policy, (len(stacks), self._policy.actions)
        if self._training and run_step < policy.random_steps:
            return Decision(self._rng.uniform(-1, 1, shape).astype(np.float32), {})
        raw, log_std = policy.actor(self._cache.encode(stacks, policy.version))
        if self._training:
            noise = self._rng.standard_normal(shape, np.float32)
            raw = raw + log_std.exp() * torch.from_numpy(noise)
        return Decision(raw.tanh().numpy(), {})
