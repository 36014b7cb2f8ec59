"""Combining a recipe, a preset and a user's settings into a `RunConfig`."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from rl_repr.config import RunConfig
from rl_repr.datasets import Dataset, open_dataset
from rl_repr.envs import EnvConfig, functions, kinds_of, names
from rl_repr.envs.config import ALL_OBSERVATIONS
from rl_repr.errors import ConfigError, nearest
from rl_repr.recipes import library, on_a_dataset, schema
from rl_repr.recipes.library import presets, recipes
from rl_repr.recipes.limits import check_limits
from rl_repr.recipes.shorthand import spelt_out
from rl_repr.runs import stored_settings
from rl_repr.runs.migration import is_of_an_earlier_run, with_its_agent, with_later_settings
from rl_repr.settings import documents
from rl_repr.settings.documents import Layer, nest
from rl_repr.settings.sections import DataConfig
from rl_repr.settings.spelling import listed_name

_KEEPING_SHAPES = {"distraction", "sticky_actions", "noop_max", "max_episode_frames", "function"}


def resolve(
    recipe: str | Path,
    *,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    frames: int | None = None,
) -> RunConfig:
    """The settings of a run.

    Later layers win: the environment's protocol, the recipe, a file's preset, the file, `preset`,
    and `settings`.

    Args:
        recipe: A recipe's name, or a YAML file that names one under `recipe`.
        preset: A preset's name.
        settings: Values by dotted or nested key, `env.id` among them unless the file has it.
        frames: The budget in frames, in place of `steps`.
    """
    given, file = spelt_out(settings or {}), _read_recipe_argument(recipe)
    keys = schema.Schema(file | given)
    given, file = keys.checked(given), keys.checked(file)
    if fixed := given.keys() & {"recipe", "preset"}:
        raise ConfigError(
            f"{min(fixed)} cannot be set by key=value. Name the recipe first, and use --preset."
        )
    if frames is not None and "steps" in given:
        raise ConfigError("Give the budget once: --steps or --frames, not both.")
    dataset: Dataset | None = None
    if isinstance(path := (file | given).get("data.path"), str | Path):
        if frames is not None:
            raise ConfigError("Pretraining plays no frames. Give its budget in --updates.")
        file, given = on_a_dataset.with_dataset(dataset := open_dataset(path), file, given)
    if "recipe" not in file:
        raise ConfigError(f"{recipe} must name the recipe it builds on, such as `recipe: psrl`.")
    name = listed_name(file.pop("recipe"), recipes())
    file_preset = listed_name(file.pop("preset", "paper"), presets())
    preset = listed_name(preset, presets())
    if preset == "paper" != file_preset:
        raise ConfigError(
            f"--preset paper cannot undo the {file_preset} preset of {recipe}. "
            f"Name the recipe, {name}, in place of the file."
        )
    env_id, function = _environment(given.get("env.id", file.get("env.id")))
    identity = {"recipe": name, "preset": preset or file_preset, "env.id": env_id}
    identity |= {} if function is None else {"env.function": function}

    ask = kinds_of if dataset is None else dataset.kinds
    kinds = cache(lambda: ask(_env_settings(file | given | identity)))
    variant = library.choose_variant(
        name, env_id, (file | given).get("agent.kind"), lambda: kinds()[1]
    )
    own = library.recipe_layer(name, variant, env_id)
    kind = own["agent.kind"]
    pixels = True
    if "env.observation" not in own:
        seen = _observation(file | given, lambda: kinds()[0])
        own |= library.observation_layer(seen, kind, name, env_id)
        pixels = seen.startswith("pixels")
    foreign = keys.foreign(kind)
    defaults = {key: field.default for key, field in keys.fields_of(kind).items()}
    _refuse_another_tasks_settings(file, given, name, variant, env_id, defaults)
    _refuse_empty_objectives(file, own)
    _refuse_empty_objectives(given, own | file)

    base, overlay = own | library.preset_layer(file_preset, kind, name, env_id, pixels=pixels), {}
    if preset not in (None, file_preset):
        overlay = library.preset_layer(preset, kind, name, env_id, pixels=pixels)
    # A user's agent takes those of the recipe's settings that it has too.
    base, overlay = ({k: x for k, x in one.items() if k not in foreign} for one in (base, overlay))
    if refused := _of_other_agents(file | given, foreign, name, kind):
        agent = {"agent.type": (file | given).get("agent.type")}
        _refuse_unused(refused, refused, _combine([base, overlay, identity, agent], own))
    file, given = ({k: x for k, x in one.items() if k not in foreign} for one in (file, given))
    budget = {} if frames is None else {"frames": frames}
    config = _combine([base, file, overlay, given, identity, budget], own)

    # A file may repeat a recipe's value that a later layer has made idle, as config.yaml does.
    chosen = [key for key, value in file.items() if value != (defaults | base).get(key)]
    _refuse_unused([*chosen, *given], schema.unused(config), config)
    check_limits(documents.flatten(config.model_dump()))
    if dataset is not None:
        config = on_a_dataset.with_its_frames(dataset, config, file | given)
        config = schema.validate(schema.as_tree(config))
        on_a_dataset.check_can_pretrain(config)
    return config


def resolve_env(settings: Mapping[str, Any], over: EnvConfig | None = None) -> EnvConfig:
    """The settings of an environment that is played without a recipe.

    Args:
        over: Those of a policy that will play. They replace the environment's protocol, and only
            what leaves the policy's inputs and outputs as they are may change.
    """
    given = schema.Schema({}).checked(spelt_out(settings))
    if other := [key for key in given if not key.startswith("env.")]:
        raise ConfigError(f"{other[0]} does not apply: only settings under env do. Remove it.")
    env_id, function = _environment(given.get("env.id", over and over.id))
    given |= {"env.id": env_id} | ({} if function is None else {"env.function": function})
    if over is None:
        protocol = library.protocol_layer(env_id, "")
        base = {key: value for key, value in protocol.items() if key.startswith("env.")}
        base["env.observation"] = _observation(given, lambda: kinds_of(_env_settings(given))[0])
    else:
        base = documents.flatten({"env": over.model_dump() | {"margin": over.margin}})
    config = schema.validate_env(nest([base, given]))
    check_limits(documents.flatten({"env": config.model_dump()}))
    for name in (key.split(".")[1] for key in given):
        if name in config.unused():
            raise ConfigError(f"env.{name} does not apply, because {config.unused()[name]}.")
        if over and name not in _KEEPING_SHAPES and getattr(config, name) != getattr(over, name):
            raise ConfigError(
                f"The policy plays with env.{name}={getattr(over, name)}, so that cannot be "
                f"{getattr(config, name)}. Leave it out."
            )
    return config


def read_file(path: Path) -> dict[str, Any]:
    """The mapping in a user's recipe or sweep file."""
    stored_settings.check_recipe(path)
    return documents.read(path)


def departures(config: RunConfig) -> dict[str, Any]:
    """The settings that differ from the recipe's paper preset, seed and bookkeeping aside."""
    return changes_from(config.recipe, "paper", config.env.id, schema.in_effect(config))


def changes_from(recipe: str, preset: str, env_id: str, settings: Layer) -> Layer:
    """Those of a run's `settings` that can change its score, and are not the preset's."""
    # A Gymnasium task is not opened for this, as it may not be at hand.
    seen = settings.get("env.observation") if names.family(env_id) == "gym" else None
    stock = _stock(recipe, preset, env_id, str(settings.get("agent.kind")), seen)
    stock = stock | {f"data.{name}": one.default for name, one in DataConfig.model_fields.items()}
    return {
        key: value
        for key, value in settings.items()
        if schema.shapes_results(key) and value not in (stock.get(key, ...), {})
    }


@cache
def _stock(recipe: str, preset: str, env_id: str, kind: str, observation: str | None) -> Layer:
    known = {"env.id": env_id, "agent.kind": kind}
    known |= {"env.observation": observation} if observation else {}
    return schema.in_effect(resolve(recipe, preset=preset, settings=known))


def _environment(env: object) -> tuple[str, Callable[..., Any] | None]:
    """Its id, and its function if it has one that the id does not lead to."""
    if isinstance(env, str):
        return names.canonical_id(env), None
    if callable(env):
        return functions.named(env)
    if hasattr(env, "step"):
        raise ConfigError(
            "env= was given one environment, but a run needs several. Pass a function or a class "
            "that makes it."
        )
    raise ConfigError("No environment is named. Add --env, such as --env Pong.")


def _env_settings(layer: Layer) -> EnvConfig:
    """The user's settings for the environment, which decide its spaces."""
    own = {key: value for key, value in layer.items() if key.startswith("env.")}
    if not names.is_custom(layer["env.id"]):  # the others are refused later, with the reason
        own = {key: own[key] for key in own.keys() & {"env.id", "env.keys"}}
    return schema.validate_env(nest([own]))


def _observation(layer: Layer, found: Callable[[], str]) -> str:
    """The user's choice, or else what suits the space. A size in pixels asks for an image."""
    if "env.observation" in layer:
        return str(listed_name(layer["env.observation"], ALL_OBSERVATIONS))
    if not (layer.get("env.frame_size") or layer.get("env.grayscale")):
        return found()
    return "pixels+state" if "+" in found() else "pixels"


def _combine(layers: list[Layer], recipe: Layer) -> RunConfig:
    """Validate the layers. The last budget holds, whether it is in `steps` or in `frames`."""
    tree = nest(layers)
    frames = tree.pop("frames", None)
    # Null needs recording only where it overrides the recipe.
    tree["objectives"] = {
        name: value
        for name, value in tree.get("objectives", {}).items()
        if value is not None or _mentions(recipe, f"objectives.{name}")
    }
    config = schema.validate(tree)
    budgets = [key for layer in layers for key in layer if key in ("steps", "frames")]
    if budgets[-1:] != ["frames"]:
        return config
    if frames < (repeat := config.env.action_repeat):
        raise ConfigError(f"--frames must be at least {repeat}, the frames of one decision.")
    return schema.validate(tree | {"steps": frames // repeat})


def _refuse_another_tasks_settings(
    file: Layer, given: Layer, recipe: str, variant: str, env_id: str, defaults: Layer
) -> None:
    """A run's config.yaml spells out settings that belong to its own environment."""
    if not isinstance(written_for := file.get("env.id"), str):
        return
    written_for = names.canonical_id(written_for)
    theirs, ours = (
        defaults | library.recipe_layer(recipe, variant, one) for one in (written_for, env_id)
    )
    pinned = {key for key, value in file.items() if value == theirs.get(key) != ours.get(key)}
    if names.family(written_for) != names.family(env_id):
        kind = ours["agent.kind"]
        protocols = library.protocol_layer(written_for, kind) | library.protocol_layer(env_id, kind)
        pinned |= file.keys() & protocols.keys()
    if pinned := pinned - given.keys():
        raise ConfigError(
            f"The file sets {', '.join(sorted(pinned))} for {written_for}, and {env_id} has "
            f"another protocol. Remove those settings, or write the file for {env_id}."
        )


def _refuse_empty_objectives(layer: Layer, below: Layer) -> None:
    """In YAML a bare `spr:` is null, which would leave off what it looks like switching on."""
    for key, value in layer.items():
        section = value is None and key.startswith("objectives.") and key.count(".") == 1
        if section and not _mentions(below, key):
            raise ConfigError(
                f"{key} is null, but that objective is off already. For its defaults, write {{}}."
            )


def _mentions(layer: Layer, section: str) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for key in layer)


def _of_other_agents(layer: Layer, foreign: set[str], recipe: str, kind: str) -> dict[str, str]:
    """The keys of `layer` that this recipe's agent cannot take, each with the reason."""
    reason = f"the {recipe} recipe's agent is {layer.get('agent.type') or kind}"
    # A section that is switched off asks for nothing.
    found = {k: reason for k, x in layer.items() if k in foreign and (x is not None or "." in k)}
    if layer.get("agent.kind", kind) != kind:
        found["agent.kind"] = "the recipe and the environment's actions choose the agent"
    return found


def _refuse_unused(keys: Iterable[str], idle: Mapping[str, str], config: RunConfig) -> None:
    for key in keys:
        if key in idle:
            others = schema.in_effect(config).keys() - {"agent.kind", "objectives"}
            raise ConfigError(
                f"{key} does not apply, because {idle[key]}. Remove it; the nearest setting that "
                f"applies is {nearest(key, sorted(others))}."
            )


def _read_recipe_argument(recipe: str | Path) -> Layer:
    path = Path(recipe)
    if isinstance(recipe, str) and path.name == recipe and not path.suffix:
        return {"recipe": recipe}
    layer = spelt_out(read_file(path))
    if "recipes" in layer:
        raise ConfigError(
            f"{path} has `recipes`, as a sweep file does. Give it to `rl-repr sweep`, or name one "
            "`recipe`."
        )
    return with_later_settings(layer) if is_of_an_earlier_run(layer) else with_its_agent(layer)
