"""The shipped recipes, protocols and presets, as layers for one environment.

Any of them may hold `atari` or `dmc`, for that family alone, and `tasks`, by pattern of ids.
A protocol or a preset may hold `agents`, by their kind. Recipes lie in folders by the actions that
they take, and a name may be in both `discrete` and `continuous`.
"""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from rl_repr.envs import names
from rl_repr.errors import ConfigError, nearest
from rl_repr.settings import documents
from rl_repr.settings.documents import Layer, flatten

_HERE = Path(__file__).parent
_NOT_SETTINGS = ("about", "builds_on", "atari", "dmc", "tasks", "agents")


def recipes() -> dict[str, str]:
    """Each recipe's name and description."""
    return {
        name: f"{_read(f'{variants[0]}/{name}')['about']} [{_takes(variants)}]"
        for name, variants in _variants().items()
    }


def presets() -> dict[str, str]:
    """Each preset's name and description."""
    return {name: preset["about"] for name, preset in _read("presets").items()}


def choose_variant(recipe: object, env_id: str, kind: object, actions: Callable[[], str]) -> str:
    """Which of a recipe's variants suits the environment: "discrete", "continuous" or "any".

    Args:
        kind: The agent, if it is known. A user's environment then need not be opened.
        actions: Gives the kind of the environment's actions.
    """
    variants, custom = _pick("recipe", recipe, _variants()), names.is_custom(env_id)
    if variants == ["any"] or (custom and len(variants) == 1):
        return variants[0]  # checked when it is opened
    for variant in variants if custom else ():
        if recipe_layer(str(recipe), variant, env_id)["agent.kind"] == kind:
            return variant
    if (variant := actions()) not in variants:
        raise wrong_actions(str(recipe), env_id, variant)
    return variant


def wrong_actions(recipe: str, env_id: str, actions: str) -> ConfigError:
    suited = [name for name, variants in _variants().items() if {actions, "any"} & {*variants}]
    fix = "Remove agent.kind" if recipe in suited else f"Use one of {', '.join(suited)}"
    return ConfigError(
        f"{env_id} has {actions} actions, which this {recipe} agent cannot take. {fix}."
    )


def protocol_layer(env_id: str, kind: str) -> Layer:
    family = names.family(env_id)
    protocol = {} if family == "gym" else _read(family)
    return _layer(protocol, env_id) | _layer(protocol.get("agents", {}).get(kind, {}), env_id)


def recipe_layer(name: str, variant: str, env_id: str) -> Layer:
    """The recipe, over the one that it builds on, over the environment's protocol."""
    recipe = _read(f"{variant}/{name}")
    own = _layer(recipe, env_id)
    if parent := recipe.get("builds_on"):
        return recipe_layer(parent, variant, env_id) | own
    return protocol_layer(env_id, own["agent.kind"]) | own


def observation_layer(observation: str, kind: str, recipe: str, env_id: str) -> Layer:
    """The settings that lie over a recipe for that `env.observation`."""
    document = _read("observations").get(observation.partition("+")[0], {})
    return _overlay(document, kind, recipe, env_id) | {"env.observation": observation}


def preset_layer(
    name: object, kind: str, recipe: str, env_id: str, *, pixels: bool = True
) -> Layer:
    """`pixels` is False where an `observation_layer` has replaced the recipe's own sizes."""
    preset = _pick("preset", name, _read("presets"))
    if preset.get("only_for_pixels") and not pixels:
        return {}
    return _overlay(preset, kind, recipe, env_id)


def _overlay(document: Mapping[str, Any], kind: str, recipe: str, env_id: str) -> Layer:
    agent = document.get("agents", {}).get(kind, {})
    own = document.get("recipes", {}).get(kind, {}).get(recipe, {})
    parts = (_layer(part, env_id) for part in (document.get("settings", {}), agent, own))
    return {key: value for part in parts for key, value in part.items()}


def _layer(document: Mapping[str, Any], env_id: str) -> Layer:
    layer = flatten({key: value for key, value in document.items() if key not in _NOT_SETTINGS})
    layer |= flatten(document.get(names.family(env_id), {}))
    for pattern, settings in document.get("tasks", {}).items():
        if not names.is_custom(env_id) and fnmatchcase(env_id, pattern):
            layer |= flatten(settings)
    return layer


@cache
def _read(name: str) -> dict[str, Any]:
    return documents.read(_HERE / f"{name}.yaml")


def _variants() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for variant in ("discrete", "continuous", "any"):
        for path in (_HERE / variant).glob("*.yaml"):
            found.setdefault(path.stem, []).append(variant)
    return dict(sorted(found.items()))


def _takes(variants: list[str]) -> str:
    return " or ".join(variants).replace("any", "discrete, multi-discrete or continuous")


def _pick(kind: str, name: object, choices: Mapping[str, Any]) -> Any:
    if not isinstance(name, str) or name not in choices:
        raise ConfigError(
            f"Unknown {kind} {name!r}; the nearest is {nearest(str(name), choices)!r}. "
            f"The {kind}s are {', '.join(choices)}."
        )
    return choices[name]
