"""Reinforcement-learning algorithms, and how a run's settings become one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from rl_repr.agents.base import Agent, Policy
from rl_repr.agents.ppo.agent import PPO
from rl_repr.agents.ppo.policy import PPOPolicy
from rl_repr.agents.rainbow.agent import Rainbow
from rl_repr.agents.rainbow.policy import RainbowPolicy
from rl_repr.agents.sac.agent import SAC
from rl_repr.agents.sac.policy import SACPolicy
from rl_repr.envs import EnvSpec

if TYPE_CHECKING:
    from rl_repr.config import Config

__all__ = ["Agent", "Policy", "build_agent", "build_policy"]

_AGENTS: dict[str, Callable[[Config, EnvSpec, torch.device], Agent]] = {
    "rainbow": Rainbow,
    "sac": SAC,
    "ppo": PPO,
}
_POLICIES: dict[str, Callable[[Config, EnvSpec], Policy]] = {
    "rainbow": RainbowPolicy,
    "sac": SACPolicy,
    "ppo": PPOPolicy,
}


def build_agent(config: Config, spec: EnvSpec, device: torch.device) -> Agent:
    """A new agent on `device`, initialised from torch's global generator."""
    return _AGENTS[config.agent.kind](config, spec, device)


def build_policy(config: Config, spec: EnvSpec) -> Policy:
    """A CPU policy that awaits weights. Building it leaves torch's global generator alone."""
    with torch.random.fork_rng(devices=[]):
        return _POLICIES[config.agent.kind](config, spec).requires_grad_(False).eval()
