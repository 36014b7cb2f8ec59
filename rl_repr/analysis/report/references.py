"""Reads the scores that stand for 0 and 1 in a user's own environments."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rl_repr.errors import ConfigError
from rl_repr.settings import documents

_HEADINGS = dict.fromkeys(["env", "environment", "game", "task"], "env") | {"random": "random"}
_HEADINGS |= dict.fromkeys(["reference", "human", "expert"], "reference")
_FORM = "Its columns are env, random and reference, and either score may be left out."


class Reference(NamedTuple):
    """The scores that are normalised to 0 and to 1.

    Attributes:
        games: The number of games that `random` was measured over, or None if it was given.
    """

    random: float | None = None
    reference: float | None = None
    games: int | None = None


def read_references(source: str | Path | Mapping[str, Any]) -> dict[str, Reference]:
    """Read a CSV, YAML or JSON file, or a mapping such as the last two hold."""
    if isinstance(source, Mapping):
        rows = _entries(source, "references")
    elif (file := Path(source).expanduser()).suffix.lower() in (".yaml", ".yml", ".json"):
        rows = _entries(documents.read(file), str(file))
    else:
        rows = _rows(file)
    found: dict[str, Reference] = {}
    for place, env, scores in rows:
        one = Reference(
            _number(scores.get("random"), place), _number(scores.get("reference"), place)
        )
        if found.setdefault(env, one) != one:
            raise ConfigError(f"{place} gives {env} other scores than before. Keep one.")
    if not found:
        raise ConfigError(f"{source} lists no environment. {_FORM}")
    return found


def _entries(tree: Mapping[str, Any], source: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for env, scores in tree.items():
        known = isinstance(scores, Mapping) and {_heading(k): x for k, x in scores.items()}
        if not known or len(known) < len(scores) or known.keys() - {"random", "reference"}:
            raise ConfigError(
                f"In {source}, {env} cannot be {scores!r}. Give its `random` score, its "
                "`reference` score or both, as in {'random': 22, 'reference': 500}."
            )
        yield f"{env} in {source}", str(env).strip(), known


def _rows(file: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        readings = {
            mark: list(csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True))
            for mark in ",;\t"
        }
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from error
    except (UnicodeError, csv.Error):
        raise ConfigError(f"{file} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    mark, start = _find_header(file, readings)
    titles = readings[mark][start]
    header = [*map(_heading, titles)]
    if twice := [key for key in header if key and header.count(key) > 1]:
        raise ConfigError(f"{file} has two columns for {twice[0]}. Keep one.")
    others = [title for title, key in zip(titles, header, strict=True) if title.strip() and not key]
    if others and not {"random", "reference"} <= {*header}:  # It may be one of them, misspelt.
        raise ConfigError(f"{file} has the unknown column {others[0]!r}. {_FORM}")
    for number, row in enumerate(readings[mark][start + 1 :], start + 2):
        place, cells = f"Line {number} of {file}", [cell.strip() for cell in row]
        if not any(cells) or cells[0].startswith("#"):
            continue
        if any(cells[len(header) :]):
            raise ConfigError(f"{place} has too many cells. Write 1,500 as 1500, and 1,5 as 1.5.")
        scores = dict(zip(header, cells, strict=False))
        if not (env := scores.get("env")):
            raise ConfigError(f"{place} names no environment.")
        keys = [key for key in ("random", "reference") if key in scores]
        yield place, env, {key: _with_a_point(scores[key], mark, place) for key in keys}


def _find_header(file: Path, readings: Mapping[str, list[list[str]]]) -> tuple[str, int]:
    """Return the delimiter and the header's row, which may come after a title."""
    for mark, rows in readings.items():
        for number, row in enumerate(rows):
            if "env" in (keys := {*map(_heading, row)}) and keys & {"random", "reference"}:
                return mark, number
    raise ConfigError(f"{file} has no header row. {_FORM}")


def _heading(title: object) -> str:
    return _HEADINGS.get(re.sub(r"[ _]score$", "", str(title).strip().lower()), "")


def _with_a_point(text: str, mark: str, place: str) -> str:
    """Read a decimal comma. Spreadsheets that write one also put semicolons between cells."""
    separators = "[.,]" if mark == ";" else ","
    if re.fullmatch(rf"[-+−]?[1-9]\d{{0,2}}{separators}\d{{3}}", text):
        raise ConfigError(
            f"{place} has {text}, which could be thousands or a fraction. Remove the separator, "
            "or for a fraction add a 0 at the end."
        )
    return text.replace(",", ".") if re.fullmatch(r"[^.,]*,[^.,]*", text) else text


def _number(value: Any, place: str) -> float | None:
    if value is None or value == "":
        return None
    try:
        if math.isfinite(number := float(str(value).replace("−", "-"))):
            return number
    except ValueError:
        pass
    raise ConfigError(f"{place} has {value!r} for a score. Write a plain number, such as -1200.5.")
