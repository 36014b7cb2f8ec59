"""The settings of a run that pretrains: its dataset decides the environment."""

import socket
from pathlib import Path

from rl_repr.config import RunConfig
from rl_repr.datasets import Dataset, open_dataset
from rl_repr.envs import EnvConfig, names
from rl_repr.errors import ConfigError
from rl_repr.settings.documents import Layer, flatten

# A recipe file may have these for the sake of `train`.
_OF_PLAYING = ("envs", "envs_per_group", "steps_per_round", "lag", "replay", "eval", "resets")
_LOG_EVERY = 100


def with_dataset(dataset: Dataset, file: Layer, given: Layer) -> tuple[Layer, Layer]:
    """Return the settings of a recipe file and the typed ones, as they apply to that dataset."""
    if "steps" not in given and not file.keys() >= {"steps", "data.path"}:
        raise ConfigError("Pretraining needs a budget. Add --updates, such as --updates 1000.")
    if key := next(filter(_is_of_playing, given), None):
        raise ConfigError(f"{key} does not apply, because pretraining plays nothing. Remove it.")
    recorded = flatten({"env": dataset.fixed_settings})
    stock = {f"env.{name}": field.default for name, field in EnvConfig.model_fields.items()}
    for key in (key for key in given if _is_fixed(key, dataset)):
        typed = given[key]
        typed = names.canonical_id(typed) if key == "env.id" and isinstance(typed, str) else typed
        if typed != (found := (stock | recorded).get(key)):
            raise dataset.misfit(f"it has {key}={found}", f"{key}={typed}")
    file = {k: x for k, x in file.items() if not (_is_of_playing(k) or _is_fixed(k, dataset))}
    identity = {"data.path": str(dataset.path), "data.sha256": dataset.sha256, "lag": 0}
    return {"log_every": _LOG_EVERY} | file, given | recorded | identity


def with_its_frames(dataset: Dataset, config: RunConfig, chosen: Layer) -> RunConfig:
    """A recipe's own frames give way to a dataset's that are smaller or grey. A user's do not."""
    env, changes = config.env, {}
    if env.main == "pixels" and dataset.stores_frames:
        if dataset.env.frame_size < env.frame_size and not env.margin:
            changes["frame_size"] = dataset.env.frame_size
        if dataset.env.grayscale:
            changes["grayscale"] = True
    return config.with_settings(
        "env", **{k: x for k, x in changes.items() if f"env.{k}" not in chosen}
    )


def check_can_pretrain(config: RunConfig) -> None:
    if config.env.observation == "state":
        raise ConfigError(
            f"The dataset shows {config.env.id} as states, which have no encoder to pretrain. "
            f"Collect pixels{', with env.pixels=true' * config.env.custom}."
        )
    if not (config.enabled_objectives or config.agent.learns_without_rewards(config)):
        raise ConfigError(
            f"With these settings {config.recipe} learns from rewards alone, so it has nothing to "
            "pretrain. Use a recipe such as psrl, or add an objective, such as objectives.spr={}."
        )
    if config.init and config.init.frozen:
        raise ConfigError("init.frozen would leave pretraining nothing to train. Remove it.")


def dataset_of(config: RunConfig) -> Dataset:
    """Open a run's dataset, ready to give frames as the run sees them."""
    assert config.data is not None
    path = Path(config.data.path)
    if not path.exists() or (dataset := open_dataset(path)).sha256 != config.data.sha256:
        raise ConfigError(
            f"The dataset that the run began with is not at {path} on {socket.gethostname()}. "
            "Put it back, or say where it is with --data."
        )
    dataset.show_as(config.env)
    return dataset


def _is_of_playing(key: str) -> bool:
    return key.partition(".")[0] in _OF_PLAYING


def _is_fixed(key: str, dataset: Dataset) -> bool:
    section, name, *_ = [*key.split("."), ""]
    return section == "env" and name not in dataset.chosen_by_reader
