"""Atari, any Gymnasium pixel task, and toy tasks, behind one small interface."""

from contextlib import closing

from rl_repr.envs.base import Env, EnvSpec
from rl_repr.envs.config import EnvConfig

__all__ = ["Env", "EnvConfig", "EnvSpec", "inspect_env", "make_env"]


def make_env(config: EnvConfig) -> Env:
    """One environment. Each backend is imported only when it is used."""
    if config.is_atari:
        from rl_repr.envs.atari import AtariEnv

        return AtariEnv(config)
    from rl_repr.envs.gym import GymEnv

    return GymEnv(config)


def inspect_env(config: EnvConfig) -> EnvSpec:
    """Open the environment once, so that a bad one fails before any worker starts."""
    with closing(make_env(config)) as env:
        return env.spec
