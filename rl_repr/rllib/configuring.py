"""The entry points: `configure` adds a method to an RLlib config, and `register` adds names."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.connectors.learner import AddNextObservationsFromEpisodesToTrainBatch
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.models import ModelCatalog
from ray.rllib.utils import force_list
from ray.tune import register_env

from rl_repr.agents.tempal.settings import history_settings
from rl_repr.envs import names
from rl_repr.errors import ConfigError
from rl_repr.recipes.shorthand import spelt_out
from rl_repr.rllib.environment import PREFIX, StackedEnv, log_game_score, named_env
from rl_repr.rllib.history import ActingHistory, LearningHistory, lookback
from rl_repr.rllib.method import Method
from rl_repr.rllib.modules import METHOD, DQNModule, PPOModule, QCatalog
from rl_repr.rllib.old_stack import MODELS
from rl_repr.rllib.refusals import check_settings
from rl_repr.rllib.sac import SACLearner, SACModule

RLlibConfig = TypeVar("RLlibConfig", bound=AlgorithmConfig)

_MODULES = {"PPO": PPOModule, "DQN": DQNModule, "SAC": SACModule}


def register() -> None:
    """Register `psrl` and `tempal` for `custom_model`, and environments such as `rl_repr/Pong`."""
    for name, model in MODELS.items():
        ModelCatalog.register_custom_model(name, model)
    for env_id in (*names.atari_roms(), *names.dmc_tasks(), *names.TOY_TASKS):
        register_env(PREFIX + env_id, partial(named_env, env_id))


def configure(
    config: RLlibConfig,
    method: str,
    *,
    settings: Mapping[str, Any] | None = None,
    weight: float = 1,
    encoder_from: str | Path | None = None,
    frozen: bool = False,
) -> RLlibConfig:
    """Return a copy of `config` that trains `method`. Set the config's environment first.

    Args:
        method: "psrl" works with PPO, DQN and SAC, and "tempal" with PPO.
        settings: Settings of the networks, the loss and the environment, as for `rl-repr train`.
        weight: The auxiliary loss is multiplied by this.
        encoder_from: A run of `rl-repr train` whose encoder provides the initial weights.
        frozen: Do not train that encoder any further.

    Raises:
        ConfigError: The method, the algorithm and the settings cannot work together.
    """
    algorithm = _algorithm_of(config)
    if config.env is None:
        raise ConfigError("Name the environment first, as in config.environment('rl_repr/Pong').")
    env = config.env if isinstance(config.env, str) and config.env.startswith(PREFIX) else None
    chosen = Method.checked(method, algorithm, env, settings, weight, encoder_from, frozen)
    check_settings(config, method, algorithm)

    changed: Any = config.copy(copy_frozen=False)
    if chosen.env_id is None:
        _check_own_env(settings or {}, chosen)
    else:
        _use_our_env(changed, chosen)
    if changed.enable_rl_module_and_learner:
        _use_modules(changed, chosen)
    else:
        changed.training(
            model={"custom_model": MODELS[method], "custom_model_config": {"method": chosen}}
        )
    return changed


def _algorithm_of(config: AlgorithmConfig) -> str:
    """Name the config's algorithm. `isinstance` would not do, as RLlib's derive from each other."""
    own = next(kind for kind in type(config).__mro__ if kind.__module__.startswith("ray."))
    return own.__name__.removesuffix("Config")


def _check_own_env(settings: Mapping[str, Any], method: Method) -> None:
    keys = [key for key in spelt_out(settings) if key.startswith("env.")]
    if unused := [key for key in keys if key != "env.frame_stack"]:
        raise ConfigError(f"{unused[0]} applies only to our environments, such as rl_repr/Pong.")
    if "env.frame_stack" not in method.settings:
        raise ConfigError(
            "Say how many frames your environment stacks in an observation, such as "
            "settings={'env.frame_stack': 4}."
        )


def _use_our_env(config: Any, method: Method) -> None:
    if theirs := config.env_config.keys() - {"whole_games"}:
        raise ConfigError(
            f"configure fills in env_config, so remove {min(theirs)!r}. Give it settings such as "
            "env.frame_size instead."
        )
    options: dict[str, Any] = {"id": method.env_id, "recipe": method.recipe}
    options["settings"] = method.settings
    if config.enable_rl_module_and_learner:
        config.callbacks(
            on_episode_end=[*force_list(config.callbacks_on_episode_end), log_game_score]
        )
    else:
        options["frames"] = method.config().clip_spec.history
    config.environment(StackedEnv, env_config=options)
    config.evaluation(evaluation_config={"env_config": {"whole_games": True}})


def _use_modules(config: Any, method: Method) -> None:
    algorithm = method.algorithm
    spec = RLModuleSpec(
        _MODULES[algorithm],
        model_config={METHOD: method},
        catalog_class=QCatalog if algorithm == "DQN" else None,
    )
    config.rl_module(rl_module_spec=spec)
    if algorithm == "SAC":
        config.learners(learner_class=SACLearner)
    elif (tempal := history_settings(method.config())) is not None:
        steps = max(lookback(tempal.history_length, tempal.window), config.episode_lookback_horizon)
        config.env_runners(
            env_to_module_connector=lambda *_: ActingHistory(), episode_lookback_horizon=steps
        )
        config.learners(learner_connector=lambda *_: LearningHistory())
    elif algorithm == "PPO":
        config.learners(learner_connector=lambda *_: AddNextObservationsFromEpisodesToTrainBatch())
