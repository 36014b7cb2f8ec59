"""Checking settings against their types, with one clear message for what is wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from rl_repr.agents import Agent
from rl_repr.agents.registry import AGENTS, agent_class
from rl_repr.config import RunConfig
from rl_repr.envs import EnvConfig
from rl_repr.errors import ConfigError, nearest
from rl_repr.networks.encoders import encoder_settings
from rl_repr.objectives.registry import BUILT_IN, objective_class
from rl_repr.settings import Settings
from rl_repr.settings.documents import Layer, flatten, nest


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


def _agent_fields(agent: type[Agent]) -> dict[str, FieldInfo]:
    models = {"agent": agent.Config, **agent.Config.sections}
    return {key: f for name, model in models.items() for key, f in _walk(model, f"{name}.")}


class Schema:
    """The keys that exist, once the classes that some settings name are loaded.

    Attributes:
        fields: Single settings, by dotted key, of every agent.
        sections: Groups of settings, each with whether null switches it off.
    """

    def __init__(self, settings: Layer) -> None:
        self._own_agent = settings.get("agent.type")
        found = dict(_walk(RunConfig))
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
                _objective_settings(name, settings.get(f"{section}.type")), f"{section}."
            )
            self.sections[section] = True
        self._shared = {key: field for key, field in found.items() if not _section_types(field)}
        self._shared.pop("objectives")
        for agent in [*AGENTS.values(), agent_class(min(AGENTS), self._own_agent)]:
            found |= _agent_fields(agent)
            self.sections |= dict.fromkeys(agent.Config.sections, True)
        self.sections |= {key: f.default is None for key, f in found.items() if _section_types(f)}
        self.fields = {key: field for key, field in found.items() if key not in self.sections}

    def fields_of(self, kind: str) -> dict[str, FieldInfo]:
        """`fields` without those of other agents. `agent.type` takes the place of `kind`."""
        return self._shared | _agent_fields(agent_class(kind, self._own_agent))

    def foreign(self, kind: str) -> set[str]:
        """The keys, of settings and of sections, that only other agents have."""
        own = self.fields_of(kind)
        sections = {name for agent in AGENTS.values() for name in agent.Config.sections}
        return (self.fields.keys() - own) | (sections - {key.partition(".")[0] for key in own})

    def checked(self, layer: Layer) -> Layer:
        """A user's layer with every key known."""
        mappings = tuple(
            f"{k}." for k, f in self.fields.items() if get_origin(f.annotation) is dict
        )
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
            elif key in self.fields or key in self.sections or key.startswith(mappings):
                known[key] = value
            else:
                raise ConfigError(
                    f"Unknown setting {key}; the nearest is {nearest(key, self.fields)}."
                )
        return known


def validate(tree: dict[str, Any]) -> RunConfig:
    """The typed settings, or the first fault among them."""
    with _first_fault():
        return RunConfig.model_validate(tree | _parts(tree))


def validate_env(tree: dict[str, Any]) -> EnvConfig:
    """Like `validate`, for the `env` section alone."""
    with _first_fault():
        return TypeAdapter(dict[str, EnvConfig]).validate_python(tree)["env"]


@contextmanager
def _first_fault() -> Iterator[None]:
    try:
        yield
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


def _parts(tree: dict[str, Any]) -> dict[str, Any]:
    """The sections whose class depends on the settings, each validated as that class."""
    agent, encoder = tree.get("agent", {}), tree.get("encoder", {})
    declared = agent_class(agent.get("kind"), agent.get("type")).Config
    # In order of name, so that the order in which they were typed changes nothing.
    objectives = {
        name: None if value is None else _objective_settings(name, value.get("type"))
        for name, value in sorted(tree.get("objectives", {}).items())
    }
    typed: Any = TypedDict
    classes: dict[str, Any] = {"agent": declared, "encoder": encoder_settings(encoder.get("type"))}
    classes |= {"objectives": typed("Objectives", objectives)}
    classes |= {name: model | None for name, model in declared.sections.items()}
    return TypeAdapter(typed("Parts", classes)).validate_python(
        {name: tree.get(name, {}) for name in classes}
    )


def _objective_settings(name: str, type_name: object) -> type[Settings]:
    if name in AGENTS and type_name is not None:  # an agent's metrics begin with its name
        raise ConfigError(f"{type_name} cannot be called objectives.{name}, as an agent is.")
    return objective_class(name, type_name).Config


def unused(config: RunConfig) -> dict[str, str]:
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
        for name, value in node.items() if isinstance(node, dict) else node:
            yield from _unused(value, f"{prefix}{name}.")


def in_effect(config: RunConfig) -> Layer:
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
    others = ("name", "preset", "seed", "log_every", "eval.every", "data.path")
    return not kept_apart and key not in others


def as_tree(config: RunConfig) -> dict[str, Any]:
    """The contents of `config.yaml`. A whole file is known by ending on `checkpoint.keep`."""
    tree = nest([in_effect(config)])
    tree["checkpoint"] = tree.pop("checkpoint")
    return tree
