"""A run's `config.yaml`. A file that is cut short is still valid YAML, so its end is checked."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl_repr.errors import ConfigError
from rl_repr.remote import Place
from rl_repr.runs.migration import with_later_settings
from rl_repr.settings import documents

FILE = "config.yaml"

_FIRST_LINE = "# Every setting of a run. The file is whole only with its last line."
_LAST_LINE = "# End of the settings."
# Release 0.1.0 wrote neither comment, and its files end with this setting.
_LAST_SETTING = re.compile(r"""\bkeep["']?: *\d""")
_MOST_BYTES = 1_000_000


def dump(tree: Mapping[str, Any]) -> str:
    return f"{_FIRST_LINE}\n{documents.dump(tree)}{_LAST_LINE}\n"


def read(directory: Place) -> documents.Layer:
    """A run's settings by dotted key, completed if an earlier release wrote them."""
    check_whole(directory)
    return with_later_settings(documents.flatten(documents.read(directory / FILE)))


def check_whole(directory: Place) -> None:
    """Refuse a run whose file is cut short. This does not parse the file, which is slow."""
    text = _text(directory / FILE)
    if text is not None and (_lost_its_last_line(text) or not _LAST_SETTING.search(text)):
        raise ConfigError(
            f"{directory / FILE} is cut short. Copy it again; or remove it, and `rl-repr resume` "
            "writes it anew from the run's checkpoint."
        )


def check_recipe(file: Path) -> None:
    """Refuse a run's file that is cut short. One written by hand may end anywhere."""
    if file.name == FILE and (file.parent / "summary.json").is_file():
        check_whole(file.parent)
    elif _lost_its_last_line(_text(file) or ""):
        raise ConfigError(
            f"{file} is cut short: it lacks its last line, {_LAST_LINE!r} Copy it again, or if "
            "you shortened it yourself, remove its first line too."
        )


def _lost_its_last_line(text: str) -> bool:
    return _FIRST_LINE in text and _LAST_LINE not in text


def _text(file: Place) -> str | None:
    """The file's text, or None if it cannot be read. The parser reports that later."""
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(_MOST_BYTES).decode(errors="replace")
    return None
