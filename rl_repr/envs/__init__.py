"""Atari, DMControl, any Gymnasium task, and toy tasks, behind one small interface."""

from rl_repr.envs.base import Env, EnvSpec
from rl_repr.envs.config import EnvConfig
from rl_repr.envs.factory import inspect_env, kinds_of, make_env

__all__ = ["Env", "EnvConfig", "EnvSpec", "inspect_env", "kinds_of", "make_env"]
