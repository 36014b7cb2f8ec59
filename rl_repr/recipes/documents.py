"""Settings as text: YAML files and `key=value` arguments, read the same way."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

from rl_repr.errors import ConfigError

# Settings by dotted key: {"agent.batch_size": 32}.
Layer = dict[str, Any]

# After `key=` these are text as typed: YAML would read `007` as 7, and cut `run #2` short.
_PATHS = {"tempal.encoder_from"}

_MOST_BYTES = 1_000_000
_MOST_LEVELS = 16
_MOST_VALUES = 5000


def parse(text: str | bytes, source: str) -> Any:
    """Read YAML 1.2, in which `1e-4` is a number and a repeated key is an error."""
    try:
        _check_size(text, source)
        return YAML(typ="safe", pure=True).load(text)
    except ConfigError:
        raise
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        raise ConfigError(f"{source} is not valid YAML{place}: {problem}") from error


def _check_size(text: str | bytes, source: str) -> None:
    """Count values as aliases would multiply them, and stop before any is built."""
    if len(text) > _MOST_BYTES:
        raise ConfigError(f"{source} is over 1 MB, which is more than any recipe needs.")
    values, sizes = 0, dict[str | None, int]()
    unclosed: list[tuple[str | None, int]] = []  # anchors, and the values before each
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, CollectionStartEvent):
            unclosed.append((event.anchor, values))
            sizes[event.anchor] = _MOST_VALUES  # to hold itself, it would be endless
        elif isinstance(event, CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, AliasEvent) else 1
        if len(unclosed) > _MOST_LEVELS:
            raise ConfigError(f"{source} is nested more than {_MOST_LEVELS} deep.")
        if values > _MOST_VALUES:
            raise ConfigError(
                f"{source} holds over {_MOST_VALUES:,} values, counting its aliases'."
            )


def read(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file."""
    try:
        with path.open("rb") as file:
            document = parse(file.read(_MOST_BYTES + 1), str(path))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    if not isinstance(document, dict):
        raise ConfigError(f"{path} must hold `key: value` settings, such as `recipe: psrl`.")
    return document


def parse_overrides(arguments: Iterable[str]) -> Layer:
    """`key=value` arguments as a layer."""
    layer: Layer = {}
    for argument in arguments:
        key, _, value = argument.partition("=")
        if not key or not value.strip():
            raise ConfigError(
                f"{argument!r} is not a setting. Write key=value, such as agent.batch_size=16."
            )
        if key in layer:
            raise ConfigError(f"{key} is given twice. Keep one.")
        as_typed = key in _PATHS and value != "null"
        layer[key] = value if as_typed else parse(value, f"The value of {key}")
    return layer


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Layer:
    """Nested settings by dotted key. An empty section stays, since it switches a part on."""
    layer: Layer = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        found = flatten(value, f"{key}.") if isinstance(value, Mapping) and value else {key: value}
        if repeated := found.keys() & layer.keys():
            raise ConfigError(f"{min(repeated)} is given twice. Keep one.")
        layer |= found
    return layer


def nest(layers: Iterable[Layer]) -> dict[str, Any]:
    """One tree from layers of valid keys, later ones winning."""
    tree: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            *sections, name = key.split(".")
            node = tree
            for section in sections:
                if not isinstance(node.get(section), dict):
                    node[section] = {}
                node = node[section]
            if value != {}:
                node[name] = value
            elif not isinstance(node.get(name), dict):
                node[name] = {}
    return tree


def dump(tree: Mapping[str, Any]) -> str:
    """YAML that `read` takes back."""
    text = io.StringIO()
    YAML().dump(tree, text)
    return text.getvalue()
