"""A run's `config.yaml`. Any first part of such a file is YAML too, so its end is checked."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl_repr.errors import ConfigError
from rl_repr.migration import with_later_settings
from rl_repr.recipes import documents
from rl_repr.recipes.documents import Layer

FILE = "config.yaml"

_FIRST_LINE = "# Every setting of a run. The file is whole only with its last line."
_LAST_LINE = "# End of the settings."
# By this a run's file is known to be whole even without those comments.
_LAST_SETTING = re.compile(r"""\bkeep["']?: *\d""")
_MOST_BYTES = 1_000_000


def dump(tree: Mapping[str, Any]) -> str:
    return f"{_FIRST_LINE}\n{documents.dump(tree)}{_LAST_LINE}\n"


def read(directory: Path) -> Layer:
    """A run's settings by dotted key, with what it did in place of any that came after it."""
    check_whole(directory)
    return with_later_settings(documents.flatten(documents.read(directory / FILE)))


def check_whole(directory: Path) -> None:
    """Without parsing the file, which is slow."""
    text = _text(directory / FILE)
    if text is not None and (_lost_its_last_line(text) or not _LAST_SETTING.search(text)):
        raise ConfigError(
            f"{directory / FILE} is cut short. Copy it again; or remove it, and `rl-repr resume` "
            "writes it anew from the run's checkpoint."
        )


def check_recipe(recipe: str | Path) -> None:
    """Refuse a run's file that is cut short. One written by hand may end anywhere."""
    file = Path(recipe)
    if file.name == FILE and (file.parent / "summary.json").is_file():
        check_whole(file.parent)
    elif file.suffix and _lost_its_last_line(_text(file) or ""):
        raise ConfigError(
            f"{file} is cut short: it lacks its last line, {_LAST_LINE!r} Copy it again, or if "
            "you shortened it yourself, remove its first line too."
        )


def has_earlier_flow_loss(settings: Layer) -> bool:
    """Whether stored settings are of PSRL's first flow loss, which explained only augmentation."""
    has_flow = "C" in str(settings.get("objectives.psrl.terms"))
    return has_flow and "objectives.psrl.still_weight" not in settings


def _lost_its_last_line(text: str) -> bool:
    return _FIRST_LINE in text and _LAST_LINE not in text


def _text(file: Path) -> str | None:
    """None if it cannot be read, which the parser then says."""
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(_MOST_BYTES).decode(errors="replace")
    return None
