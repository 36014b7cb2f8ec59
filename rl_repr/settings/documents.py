"""Settings as text: YAML files and `key=value` arguments, read the same way."""

import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.reader import Reader, ReaderError
from ruamel.yaml.tokens import ScalarToken

from rl_repr.errors import ConfigError
from rl_repr.remote import Place

# Settings by dotted key: {"agent.batch_size": 32}.
Layer = dict[str, Any]

_TEXT = ("name", "init.run")
_MOST_BYTES = 1_000_000
_MOST_LEVELS = 16
_MOST_VALUES = 5000

# Tabs that indent a line's content, or else any one tab.
_TABS = re.compile(r"(?<![^\r\n])( *\t[ \t]*+)(?=[^\s#])|\t")


def parse(data: str | bytes, source: str) -> Any:
    """Read YAML 1.2, in which `1e-4` is a number and a repeated key is an error."""
    if len(data) > _MOST_BYTES:
        raise ConfigError(f"{source} is over 1 MB, which is more than any recipe needs.")
    text = data if isinstance(data, str) else _decoded(data, source)
    try:
        # ruamel.yaml takes no tab between tokens, though YAML does.
        spaced = _TABS.sub(lambda found: found[1] or " ", text)
        _check_size(spaced, source)
        loaded = YAML(typ="safe", pure=True).load_all(_with_quoted_tabs(spaced, text))
        found = [document for document in loaded if document is not None]
    except ConfigError:
        raise
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        if mark and text[mark.index : mark.index + 1] == "\t":
            problem = "it is indented with a tab. Indent with spaces."
        elif pasted := re.search(r"(?m)^[^#\n]*?(^|[:-]) *\u00a0", text):
            place = f" at line {len(text[: pasted.end()].splitlines())}"
            problem = "it has a no-break space, as pasted text may. Type a plain one."
        raise ConfigError(f"{source} is not valid YAML{place}: {problem}") from error
    if len(found) > 1:
        raise ConfigError(
            f"{source} holds {len(found)} YAML documents. Remove the `---` between them, or give "
            "each a file of its own."
        )
    return found[0] if found else None


def _decoded(data: bytes, source: str) -> str:
    try:
        return data.decode(str(Reader(data).encoding))
    except ReaderError as error:
        # Its position counts bytes if they do not decode, and else characters.
        if error.encoding == "unicode":
            line = data.decode(errors="replace").count("\n", 0, error.position) + 1
            fault = "a control character. Remove that, and save"
        else:
            line = data.count(b"\n", 0, error.position) + 1
            fault = "a byte of another encoding, such as cp1252. Save"
        raise ConfigError(
            f"{source} is not UTF-8 text: line {line} has {error.character:#04x}, {fault} "
            "the file as UTF-8."
        ) from error


def _with_quoted_tabs(spaced: str, text: str) -> str:
    """`spaced`, but with quoted and block scalars as they are in `text`."""
    if spaced == text:
        return text
    letters = list(spaced)
    for token in YAML(typ="safe", pure=True).scan(spaced):
        if isinstance(token, ScalarToken) and not token.plain:
            start, end = token.start_mark.index, token.end_mark.index
            if token.style in "|>":  # its text begins on the next line
                start += len(spaced[start:end].splitlines()[0])
            letters[start:end] = text[start:end]
    return "".join(letters)


def _check_size(text: str, source: str) -> None:
    """Count values as aliases would multiply them, and stop before any is built."""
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


def read(path: Place) -> dict[str, Any]:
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
        # Such a key names a run, and YAML would read `007` as 7 and cut `run #2` short.
        as_typed = (key.endswith(".encoder_from") or key in _TEXT) and value != "null"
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
