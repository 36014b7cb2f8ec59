"""Reinforcement-learning algorithms, and what a user's own is made of."""

from rl_repr.agents.base import Agent
from rl_repr.agents.off_policy import Batches, OffPolicyAgent, OffPolicyConfig, Update
from rl_repr.agents.on_policy import OnPolicyAgent, OnPolicyConfig, Rollouts
from rl_repr.agents.policy import Decision, Exploration, Observation, Policy, State
from rl_repr.compute.acceleration import compilable, recordable
from rl_repr.compute.optimization import descend, frozen_copy, fused_adam, move_towards
from rl_repr.config import AgentConfig, Phase, RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import Clips, Rollout
from rl_repr.settings.schedules import Scheduled

__all__ = [
    "Agent",
    "AgentConfig",
    "Batches",
    "Clips",
    "Decision",
    "EnvSpec",
    "Exploration",
    "Observation",
    "OffPolicyAgent",
    "OffPolicyConfig",
    "OnPolicyAgent",
    "OnPolicyConfig",
    "Phase",
    "Policy",
    "Rollout",
    "Rollouts",
    "RunConfig",
    "Scheduled",
    "State",
    "Update",
    "compilable",
    "descend",
    "frozen_copy",
    "fused_adam",
    "move_towards",
    "recordable",
]
