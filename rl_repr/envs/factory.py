"""Opening an environment by its id. Each backend is imported only when it is used."""

from contextlib import closing
from typing import cast

from rl_repr.compute.progress import report_progress
from rl_repr.envs.base import ActionKind, Env, EnvSpec
from rl_repr.envs.config import EnvConfig


def make_env(config: EnvConfig, *, filmed: bool = False, seed: int = 0) -> Env:
    """Make one environment.

    Args:
        seed: Seeds whatever a custom environment's constructor draws. `reset` seeds the games.
    """
    report_progress()
    if config.family == "atari" and config.recorded:
        from rl_repr.envs.atari_ram import AtariWithRam

        return cast(Env, AtariWithRam(config))
    if config.family == "atari":
        from rl_repr.envs.atari import AtariEnv, FilmedAtariEnv

        return (FilmedAtariEnv if filmed else AtariEnv)(config)
    if config.family == "dmc":
        from rl_repr.envs.dmc import DMControlEnv

        return DMControlEnv(config, filmed=filmed)
    from rl_repr.envs.custom.env import GymEnv

    return GymEnv(config, filmed=filmed, seed=seed)


def inspect_env(config: EnvConfig) -> EnvSpec:
    """Open the environment once, so that a bad one fails before any worker starts."""
    with closing(make_env(config)) as env:
        return env.spec


def kinds_of(config: EnvConfig) -> tuple[str, ActionKind]:
    """Return the default `env.observation`, and the actions' kind. This opens a Gymnasium task."""
    if config.family != "gym":
        return "pixels", "continuous" if config.family == "dmc" else "discrete"
    from rl_repr.envs.custom import env

    return env.kinds_of(config)
