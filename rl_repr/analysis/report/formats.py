"""Tables, and their Markdown and CSV forms. Text is escaped in each of them."""

import csv
import hashlib
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from rl_repr.digits import places_for, rounded

_MOST_EXTRA_PLACES = 4
_STARTS_A_FORMULA = ("=", "+", "-", "@")


class Number(NamedTuple):
    """A value with what is known of its spread.

    Attributes:
        style: A format specification; None rounds to significant digits.
        least: The number of decimal places that are always shown when `style` is None.
    """

    value: float
    style: str | None = None
    std: float | None = None
    low: float | None = None
    high: float | None = None
    runs: int | None = None
    least: int = 1
    extra_places: int = 0

    def __str__(self) -> str:
        text = self.spelt(self.value)
        if self.std is not None:
            text += f" ± {self.spelt(self.std)}"
        if self.low is not None and self.high is not None:
            text += f" [{self.spelt(self.low)}, {self.spelt(self.high)}]"
        return text.replace("-", "−") + ("" if self.runs is None else f" ({self.runs})")

    def spelt(self, part: float) -> str:
        """Format the value or a part of its spread, all to the same decimal place."""
        if self.style is not None:
            return f"{part:{self.style}}"
        places = max(places_for(self.value, self.std), self.least) + self.extra_places
        return rounded(part, places, self.least)


Cell = str | Number | None


@dataclass
class Table:
    """A table with its notes. `name` is the stem of its files.

    Attributes:
        across: What its columns are, if LaTeX may turn them into rows.
    """

    name: str
    title: str
    header: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    across: str | None = None

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds only numbers."""
        columns = zip(*self.rows, strict=True)
        return [not any(isinstance(cell, str) for cell in column) for column in columns]

    def texts(self) -> list[list[str]]:
        """Return the header and the rows as text, with each cell on one line."""
        rows = _with_distinct_digits(self.rows)
        return [[*map(one_line, self.header)], *([*map(one_line, row)] for row in rows)]


def _with_distinct_digits(rows: list[list[Cell]]) -> list[list[Cell]]:
    """Add decimal places wherever different values would print the same."""
    rows = [list(row) for row in rows]
    for _ in range(_MOST_EXTRA_PLACES):
        alike = defaultdict(list)
        for row in rows:
            for column, cell in enumerate(row):
                if isinstance(cell, Number) and cell.style is None:
                    alike[cell.spelt(cell.value)].append((row, column, cell))
        for cells in alike.values():
            if len({f"{cell.value:.12g}" for *_, cell in cells}) > 1:
                for row, column, cell in cells:
                    row[column] = cell._replace(extra_places=cell.extra_places + 1)
    return rows


def one_line(cell: Cell) -> str:
    """Return a cell's text, with unprintable characters such as line breaks escaped."""
    text = "" if cell is None else str(cell)
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """Give each of a user's names a distinct stem, which any file system and LaTeX accept."""
    stems = {
        name: re.sub("[^a-z0-9]+", "-", name.lower())[:60].strip("-") for name in sorted(names)
    }
    uses = Counter([*stems.values(), ""])
    return {
        name: stem
        if uses[stem] == 1
        else f"{stem}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"
        for name, stem in stems.items()
    }


def markdown(table: Table) -> str:
    header, *rows = ([_markdown_text(text) for text in row] for row in table.texts())
    rule = ["--:" if numeric else "---" for numeric in table.numeric]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    title, *notes = (_markdown_text(one_line(text)) for text in (table.title, *table.notes))
    return "\n\n".join([f"**{title}**", "\n".join(lines), *notes]) + "\n"


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)


def spreadsheet(table: Table) -> str:
    """Format a table as CSV. Numbers are not rounded, and each part of a spread has a column."""
    columns: list[list[str | float | None]] = []
    for title, *cells in zip(table.header, *table.rows, strict=True):
        columns.append([title, *(x.value if isinstance(x, Number) else x for x in cells)])
        for part in ("std", "low", "high", "runs"):
            values = [getattr(cell, part) if isinstance(cell, Number) else None for cell in cells]
            if any(value is not None for value in values):
                columns.append([f"{title} {part}", *values])
    text = io.StringIO()
    csv.writer(text).writerows(map(_without_formula, row) for row in zip(*columns, strict=True))
    return text.getvalue()


def _without_formula(value: str | float | None) -> str | float | None:
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(_STARTS_A_FORMULA) else text
