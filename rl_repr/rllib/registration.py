"""Our models and environments, by name."""

from functools import partial

from ray.rllib.models import ModelCatalog
from ray.tune import register_env

from rl_repr.envs import names
from rl_repr.rllib.environment import PREFIX, named_env
from rl_repr.rllib.old_stack import MODELS


def register() -> None:
    """Register `psrl` and `tempal` for `custom_model`, and environments such as `rl_repr/Pong`."""
    for name, model in MODELS.items():
        ModelCatalog.register_custom_model(name, model)
    for env_id in (*names.atari_roms(), *names.dmc_tasks(), *names.TOY_TASKS):
        register_env(PREFIX + env_id, partial(named_env, env_id))
