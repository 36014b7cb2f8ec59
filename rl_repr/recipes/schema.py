"""Checking settings against their types, with one clear message for what is wrong."""

from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from rl_repr.config import AGENTS, Config
from rl_repr.errors import ConfigError, nearest
from rl_repr.networks.encoders import encoder_settings
from rl_repr.objectives.registry import BUILT_IN, objective_class
from rl_repr.recipes.documents import Layer, flatten, nest
from rl_repr.settings import Settings


def _section_types(field: FieldInfo) -> list[type[Settings]]:
    if get_origin(field.annotation) in (dict, list, tuple):
        return []
    kinds = (field.annotation, *get_args(field.annotation))
    return [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)]


def _walk(model: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        if not field.exclude:
            yield prefix + name, field
        for section in _section_types(field):
            yield from _walk(section, f"{prefix}{name}.")


class Schema:
    """The keys that exist, once the classes that some settings name are loaded.

    Attributes:
        fields: Single settings, by dotted key.
        sections: Groups of settings, each with whether null switches it off.
    """

    def __init__(self, settings: Layer) -> None:
        found = dict(_walk(Config))
        found |= _walk(encoder_settings(settings.get("encoder.type")), "encoder.")
        self.sections = {"objectives": False}
        named = (key.split(".")[1] for key in settings if key.startswith("objectives."))
        for name in dict.fromkeys([*BUILT_IN, *named]):
            section = f"objectives.{name}"
            if isinstance(settings.get(section), str):
                raise ConfigError(
                    f"{section} is a group of settings. Name a class in {section}.type."
                )
            found |= _walk(
                objective_class(name, settings.get(f"{section}.type")).Config, f"{section}."
            )
            self.sections[section] = True
        self.sections |= {key: f.default is None for key, f in found.items() if _section_types(f)}
        self.fields = {key: field for key, field in found.items() if key not in self.sections}

    def fields_of(self, kind: str) -> dict[str, FieldInfo]:
        """`fields` without those of other agents."""
        shared = {key: field for key, field in self.fields.items() if not key.startswith("agent.")}
        return shared | dict(_walk(AGENTS[kind], "agent."))

    def checked(self, layer: Layer) -> Layer:
        """A user's layer with every key known."""
        mappings = [key for key, f in self.fields.items() if get_origin(f.annotation) is dict]
        known: Layer = {}
        for key, value in layer.items():
            if key in self.sections and value is None:
                # Elsewhere null is a heading with nothing under it.
                if self.sections[key]:
                    known[key] = None
            elif key in self.sections and value != {}:
                inside = (name for name in self.fields if name.startswith(f"{key}."))
                example = next(name for name in inside if not name.endswith(".type"))
                raise ConfigError(
                    f"{key} is a group of settings. Set one of them, such as {example}."
                )
            elif key in self.fields or key in self.sections or key.rpartition(".")[0] in mappings:
                known[key] = value
            else:
                raise ConfigError(
                    f"Unknown setting {key}; the nearest is {nearest(key, self.fields)}."
                )
        return known


def validate(tree: dict[str, Any]) -> Config:
    """The typed settings, or the first fault among them."""
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "missing":
            message = f"{key} has no default. Set it."
        elif not isinstance(fault["input"], dict) or fault["type"] != "value_error":
            reason = message.replace("Input should", "it should")
            message = f"{key} cannot be {fault['input']!r}: {reason}."
        raise ConfigError(message) from None


def unused(config: Config) -> dict[str, str]:
    """Every dotted key, of a setting or a section, that has no effect, with the reason."""
    found = dict(_unused(config))
    for key in flatten(config.model_dump()):
        for section in [name for name in found if key.startswith(f"{name}.")]:
            found[key] = found[section]
    return found


def _unused(node: object, prefix: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, Settings):
        yield from ((prefix + name, reason) for name, reason in node.unused().items())
    if isinstance(node, Settings | dict):
        for name, value in dict(node).items():
            yield from _unused(value, f"{prefix}{name}.")


def in_effect(config: Config) -> Layer:
    """Every setting that has an effect."""
    idle = unused(config)
    return {
        key: value
        for key, value in flatten(config.model_dump(mode="json")).items()
        if key not in idle and not (value is None and key.endswith(".type"))
    }


def shapes_results(key: str) -> bool:
    """False for the seed and for bookkeeping, in which runs of one experiment may differ."""
    kept_apart = key.startswith(("learner.", "checkpoint."))
    return not kept_apart and key not in ("preset", "seed", "log_every", "eval.every")


def as_tree(config: Config) -> dict[str, Any]:
    """The contents of `config.yaml`."""
    return nest([in_effect(config)])
