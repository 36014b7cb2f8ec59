"""The papers' settings and the presets, and how they combine with a user's into a `Config`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rl_repr.config import Config
from rl_repr.envs import names
from rl_repr.errors import ConfigError, nearest
from rl_repr.recipes import documents, schema
from rl_repr.recipes.documents import Layer, flatten, nest

__all__ = ["departures", "presets", "recipes", "resolve"]

_HERE = Path(__file__).parent


def recipes() -> dict[str, str]:
    """Each recipe's name and description."""
    return {name: documents.read(path)["about"] for name, path in _recipe_files().items()}


def presets() -> dict[str, str]:
    """Each preset's name and description."""
    return {name: preset["about"] for name, preset in _presets().items()}


def resolve(
    recipe: str | Path,
    *,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    frames: int | None = None,
) -> Config:
    """The settings of a run.

    Later layers win: the Atari protocol, the recipe, a file's preset, the file, `preset`, and
    `settings`.

    Args:
        recipe: A recipe's name, or a YAML file that names one under `recipe`.
        preset: A preset's name.
        settings: Values by dotted or nested key, `env.id` among them unless the file has it.
        frames: The budget in frames, in place of `steps`.
    """
    given = schema.checked(flatten(settings or {}))
    if fixed := given.keys() & {"recipe", "preset"}:
        raise ConfigError(
            f"{min(fixed)} cannot be set by key=value. Name the recipe first, and use --preset."
        )
    file = _read_recipe_argument(recipe)
    name, file_preset = file.pop("recipe"), file.pop("preset", "paper")
    env_id = given.get("env.id", file.get("env.id"))
    if not isinstance(env_id, str):
        raise ConfigError("No environment is named. Add --env, such as --env Pong.")
    env_id = names.canonical_id(env_id)
    _refuse_other_protocol(file, env_id)
    if preset == "paper" != file_preset:
        raise ConfigError(
            f"--preset paper cannot undo the {file_preset} preset of {recipe}. "
            f"Name the recipe, {name}, in place of the file."
        )

    own = _recipe_layer(name, atari=names.is_atari(env_id))
    kind = own["agent.kind"]
    base = own | _preset_layer(file_preset, kind, name)
    overlay = {} if preset in (None, file_preset) else _preset_layer(preset, kind, name)
    identity = {"recipe": name, "preset": preset or file_preset, "env.id": env_id}
    if foreign := _foreign(file | given, name, own):
        _refuse_unused(foreign, foreign, schema.validate(nest([base, overlay, identity])))
    layers = [base, file, overlay, given, identity]
    config = schema.validate(nest(layers))

    # A file may repeat a recipe's value that a later layer has made idle, as config.yaml does.
    defaults = {key: field.default for key, field in schema.fields_of(kind).items()} | base
    chosen = [key for key, value in file.items() if value != defaults.get(key)] + list(given)
    _refuse_unused(chosen, schema.unused(config), config)

    if frames is None:
        return config
    if "steps" in given:
        raise ConfigError("Give the budget once: --steps or --frames, not both.")
    if frames < (repeat := config.env.action_repeat):
        raise ConfigError(f"--frames must be at least {repeat}, the frames of one decision.")
    return schema.validate(nest([*layers, {"steps": frames // repeat}]))


def departures(config: Config) -> dict[str, Any]:
    """The settings that differ from the recipe's paper preset, seed and logging aside."""
    paper = schema.in_effect(resolve(config.recipe, settings={"env.id": config.env.id}))
    return {
        key: value
        for key, value in schema.in_effect(config).items()
        if key not in ("preset", "seed", "log_every", "eval.every") and value != paper.get(key, ...)
    }


def _refuse_other_protocol(file: Layer, env_id: str) -> None:
    """A run's config.yaml spells out its protocol, which is wrong for another kind of task."""
    written_for, pinned = file.get("env.id"), file.keys() & _atari_protocol().keys()
    if not (pinned and isinstance(written_for, str)):
        return
    if names.is_atari(names.canonical_id(written_for)) != names.is_atari(env_id):
        raise ConfigError(
            f"The file sets {min(pinned)} for {written_for}, and {env_id} has another protocol. "
            f"Remove the file's env settings, or write them for {env_id}."
        )


def _foreign(layer: Layer, recipe: str, own: Layer) -> dict[str, str]:
    """The keys of `layer` that belong to other recipes, each with the reason."""
    kind, found = own["agent.kind"], {}
    for key, value in layer.items():
        section = key.partition(".")[0]
        if key == "agent.kind" and value != kind:
            found[key] = "the recipe chooses the agent"
        elif key in schema.FIELDS and key not in schema.fields_of(kind):
            found[key] = f"the {recipe} recipe's agent is {kind}"
        elif section == "tempal" and section not in own and (value is not None or key != section):
            found[key] = "only the tempal recipe has a history"
        elif section == "objectives" and kind == "ppo":
            found[key] = f"the {recipe} recipe takes no objective"
    return found


def _refuse_unused(keys: Iterable[str], idle: Mapping[str, str], config: Config) -> None:
    for key in keys:
        if key in idle:
            others = [
                other
                for other in schema.in_effect(config)
                if other in schema.FIELDS and other != "agent.kind"
            ]
            raise ConfigError(
                f"{key} does not apply, because {idle[key]}. Remove it; the nearest setting that "
                f"applies is {nearest(key, others)}."
            )


def _read_recipe_argument(recipe: str | Path) -> Layer:
    path = Path(recipe)
    if isinstance(recipe, str) and path.name == recipe and not path.suffix:
        return {"recipe": recipe}
    file = schema.checked(flatten(documents.read(path)))
    if "recipe" not in file:
        raise ConfigError(f"{path} must name the recipe it builds on, such as `recipe: psrl`.")
    return file


def _recipe_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_HERE / "discrete").glob("*.yaml"))}


def _presets() -> dict[str, Any]:
    return documents.read(_HERE / "presets.yaml")


def _atari_protocol() -> Layer:
    return flatten(documents.read(_HERE / "atari.yaml"))


def _recipe_layer(name: object, *, atari: bool) -> Layer:
    recipe = documents.read(_pick("recipe", name, _recipe_files()))
    del recipe["about"]
    protocol = _atari_protocol() | flatten(recipe.pop("atari", {}))
    return (protocol if atari else {}) | flatten(recipe)


def _preset_layer(name: object, kind: str, recipe: str) -> Layer:
    preset = _pick("preset", name, _presets())
    return (
        flatten(preset.get("settings", {}))
        | flatten(preset.get("agents", {}).get(kind, {}))
        | flatten(preset.get("recipes", {}).get(recipe, {}))
    )


def _pick(kind: str, name: object, choices: Mapping[str, Any]) -> Any:
    if not isinstance(name, str) or name not in choices:
        raise ConfigError(
            f"Unknown {kind} {name!r}; the nearest is {nearest(str(name), choices)!r}. "
            f"The {kind}s are {', '.join(choices)}."
        )
    return choices[name]
