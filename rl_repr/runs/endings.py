"""Any first part of a run's `config.yaml` is YAML too, so its end is checked."""

import re
from contextlib import suppress
from pathlib import Path

from rl_repr.errors import ConfigError

FILE = "config.yaml"

FIRST_LINE = "# Every setting of a run. The file is whole only with its last line."
LAST_LINE = "# End of the settings."
# By this a run's file is known to be whole even without those comments.
_LAST_SETTING = re.compile(r"""\bkeep["']?: *\d""")
_MOST_BYTES = 1_000_000


def check_whole(directory: Path) -> None:
    """Without parsing the file, which is slow."""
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
            f"{file} is cut short: it lacks its last line, {LAST_LINE!r} Copy it again, or if "
            "you shortened it yourself, remove its first line too."
        )


def _lost_its_last_line(text: str) -> bool:
    return FIRST_LINE in text and LAST_LINE not in text


def _text(file: Path) -> str | None:
    """None if it cannot be read, which the parser then says."""
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(_MOST_BYTES).decode(errors="replace")
    return None
