"""Trying a run's environment, and its user's classes, before any worker starts."""

import torch

from rl_repr.agents import build_agent
from rl_repr.config import Config
from rl_repr.envs import EnvSpec, inspect_env
from rl_repr.recipes.library import wrong_actions


def checked_spec(config: Config) -> EnvSpec:
    """The environment's shapes, once they are found to suit the agent."""
    spec = inspect_env(config.env)
    if spec.continuous != (config.agent.kind == "sac"):
        actions = "continuous" if spec.continuous else "discrete"
        raise wrong_actions(config.recipe, config.env.id, actions)
    if config.encoder.type or any(one.type for one in config.enabled_objectives.values()):
        with torch.random.fork_rng(devices=[]):
            build_agent(config.model_copy(update={"precision": "fp32"}), spec, torch.device("cpu"))
    return spec
