"""Tables, and their Markdown, LaTeX and CSV forms. Text is escaped in each of them."""

import csv
import io
import re
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from rl_repr.digits import places_for, rounded

_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "#$%&_{}"}
    # After a row's end these would be read as its options, and the others form ligatures.
    | {mark: f"{{{mark}}}" for mark in "[]*-'`"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "−": "$-$"}
)
_ROWS_ON_A_PAGE = 60  # all 57 Atari games, in small type
_TITLE_WIDTH = 12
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
    """A table with its notes. `name` is the stem of its files."""

    name: str
    title: str
    header: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)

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


def markdown(table: Table) -> str:
    header, *rows = ([_markdown_text(text) for text in row] for row in table.texts())
    rule = ["--:" if numeric else "---" for numeric in table.numeric]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    title, *notes = (_markdown_text(one_line(text)) for text in (table.title, *table.notes))
    return "\n\n".join([f"**{title}**", "\n".join(lines), *notes]) + "\n"


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)


def latex(table: Table) -> str:
    """Format a table as LaTeX. A long one is split, since a float cannot break across pages."""
    titles, *cells = table.texts()
    header = " & ".join(map(_stacked, titles)) + r" \\"
    rows = [" & ".join(text.translate(_LATEX) for text in row) + r" \\" for row in cells]
    columns = "".join("r" if numeric else "l" for numeric in table.numeric)
    caption = one_line(" ".join([f"{table.title}.", *table.notes])).translate(_LATEX)
    lines = ["% Needs the packages booktabs and adjustbox."]
    for start in range(0, len(rows), _ROWS_ON_A_PAGE):
        heading = [] if start else [rf"\caption{{{caption}}}", rf"\label{{tab:{table.name}}}"]
        lines += [r"\clearpage"] if start else []
        lines += [
            r"\begin{table*}",
            r"\centering",
            *heading,
            r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.85\textheight}",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *rows[start : start + _ROWS_ON_A_PAGE]),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{adjustbox}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def _stacked(title: str) -> str:
    """Wrap a column's title, since a long one would shrink the whole table."""
    lines = textwrap.wrap(title, _TITLE_WIDTH, break_long_words=False, break_on_hyphens=False)
    text = r"\\".join(line.translate(_LATEX) for line in lines)
    return rf"\shortstack{{{text}}}" if len(lines) > 1 else text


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
