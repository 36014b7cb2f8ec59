"""Checking settings against their types, with one clear message for what is wrong."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from rl_repr.config import AGENTS, Config
from rl_repr.errors import ConfigError, nearest
from rl_repr.recipes.documents import Layer, flatten, nest
from rl_repr.settings import Settings


def _section_types(field: FieldInfo) -> list[type[Settings]]:
    kinds = (field.annotation, *get_args(field.annotation))
    return [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)]


def _walk(model: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        yield prefix + name, field
        for section in _section_types(field):
            yield from _walk(section, f"{prefix}{name}.")


FIELDS = {key: field for key, field in _walk(Config) if not _section_types(field)}
SECTIONS = {key: field for key, field in _walk(Config) if _section_types(field)}


def fields_of(kind: str) -> dict[str, FieldInfo]:
    """`FIELDS` without those of other agents."""
    shared = {key: field for key, field in FIELDS.items() if not key.startswith("agent.")}
    return shared | dict(_walk(AGENTS[kind], "agent."))


def checked(layer: Layer) -> Layer:
    """A user's layer with every key known. `env` alone is short for `env.id`."""
    known: Layer = {}
    for key, value in layer.items():
        if key == "env" and isinstance(value, str):
            known["env.id"] = value
        elif key in FIELDS or (key in SECTIONS and value == {}):
            known[key] = value
        elif key in SECTIONS and value is None:
            # Null switches an optional part off; elsewhere it is a heading with nothing under it.
            if SECTIONS[key].default is None:
                known[key] = None
        elif key in SECTIONS:
            example = next(name for name in FIELDS if name.startswith(f"{key}."))
            raise ConfigError(f"{key} is a group of settings. Set one of them, such as {example}.")
        else:
            raise ConfigError(f"Unknown setting {key}; the nearest is {nearest(key, FIELDS)}.")
    return known


def validate(tree: dict[str, Any]) -> Config:
    """The typed settings, or the first fault among them."""
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        message = fault["msg"].removeprefix("Value error, ")
        if key in FIELDS or fault["type"] != "value_error":
            reason = message.replace("Input should", "it should")
            message = f"{key} cannot be {fault['input']!r}: {reason}."
        raise ConfigError(message) from None


def unused(settings: Settings, prefix: str = "") -> dict[str, str]:
    """Every dotted key that has no effect, with the reason."""
    found = {prefix + name: reason for name, reason in settings.unused().items()}
    for name, value in settings:
        if isinstance(value, Settings):
            found |= unused(value, f"{prefix}{name}.")
    for section in found.keys() & SECTIONS.keys():
        inside = (key for key in (*FIELDS, *SECTIONS) if key.startswith(f"{section}."))
        found |= dict.fromkeys(inside, found[section])
    return found


def in_effect(config: Config) -> Layer:
    """Every setting that has an effect."""
    idle = unused(config)
    return {key: value for key, value in flatten(config.model_dump()).items() if key not in idle}


def as_tree(config: Config) -> dict[str, Any]:
    """The contents of `config.yaml`."""
    return nest([in_effect(config)])
