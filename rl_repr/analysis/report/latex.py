"""Tables and figures as LaTeX floats. Each takes one column of a paper if it is legible there."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from rl_repr.analysis.report.formats import Table, one_line

_GREEK = {
    letter: unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "#$%&_{}"}
    # After a row's end these would be read as its options, and the others form ligatures.
    | {mark: f"{{{mark}}}" for mark in "[]*-'`"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "−": "$-$"}
    | {x: f"$\\{name.lower() if x.islower() else name.title()}$" for x, name in _GREEK.items()}
)
_ROWS_ON_A_PAGE = 60  # all 57 Atari games, in small type
_TITLE_WIDTH, _TEXT_WIDTH, _WIDE_TEXT_WIDTH = 12, 24, 60  # in characters
_MOST_TITLE_LINES = 2
# In points. A column has about 235, so a table of this width shrinks to 6.5 pt type.
_WIDEST_IN_A_COLUMN = 290
_WIDEST_FIGURE_IN_A_COLUMN = 4  # inches

# Rows of cells, the header first. Each cell is a list of lines.
Layout = list[list[list[str]]]


def table(source: Table) -> str:
    """Format a table. A long one is split, since a float cannot break across pages."""
    options = list(_layouts(source))
    fitting = [one for one in options if _width(one[0]) <= _WIDEST_IN_A_COLUMN]
    low = [one for one in fitting if max(map(len, one[0][0])) <= _MOST_TITLE_LINES]
    layout, numeric = (low or fitting or options)[0]
    kind, sides = "table" if fitting else "table*", ["r" if x else "l" for x in numeric]
    header, *rows = (
        " & ".join(_cell(*cell, "t" if number else "b") for cell in zip(row, sides, strict=True))
        + r" \\"
        for number, row in enumerate(layout)
    )
    heading = [_caption([f"{source.title}.", *source.notes]), rf"\label{{tab:{source.name}}}"]
    lines = ["% Needs the packages booktabs and adjustbox."]
    for start in range(0, len(rows), _ROWS_ON_A_PAGE):
        lines += [r"\clearpage"] if start else []
        lines += [
            rf"\begin{{{kind}}}",
            r"\centering",
            *([] if start else heading),
            r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
            r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.8\textheight}",
            rf"\begin{{tabular}}{{@{{}}{''.join(sides)}@{{}}}}",
            *(r"\toprule", header, r"\midrule", *rows[start : start + _ROWS_ON_A_PAGE]),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{adjustbox}",
            rf"\end{{{kind}}}",
        ]
    return "\n".join(lines) + "\n"


def figure(name: str, caption: str, inches: float) -> str:
    """Format a float for `name.pdf`, which is looked for beside the file that is being read."""
    kind = "figure" if inches <= _WIDEST_FIGURE_IN_A_COLUMN else "figure*"
    lines = [
        "% Needs the package adjustbox.",
        rf"\begin{{{kind}}}",
        r"\centering",
        r"\providecommand{\CurrentFilePath}{}",
        r"\edef\chartfolder{\if\relax\CurrentFilePath\relax\else\CurrentFilePath/\fi}",
        r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.8\textheight}",
        rf"\includegraphics{{\chartfolder {name}.pdf}}",
        r"\end{adjustbox}",
        _caption([caption]),
        rf"\label{{fig:{name}}}",
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def _layouts(source: Table) -> Iterator[tuple[Layout, list[bool]]]:
    """Yield ways to set the table, the plainest first, each with its columns that are numeric."""
    texts = source.texts()
    forms = [(texts, source.numeric)]
    if source.across:
        turned = [list(column) for column in zip(*texts, strict=True)]
        turned[0][0] = source.across
        forms.append((turned, [False, *[True] * len(source.rows)]))
    for narrow in (False, True):
        for (titles, *rows), numeric in forms:
            body = [
                [_lines(*cell, narrow) for cell in zip(row, numeric, strict=True)] for row in rows
            ]
            header = [
                _wrapped(title, max(_TITLE_WIDTH, *(len(x) for row in body for x in row[column])))
                for column, title in enumerate(titles)
            ]
            yield [header, *body], numeric


def _lines(text: str, numeric: bool, narrow: bool) -> list[str]:
    if numeric:  # An interval can go under its value.
        return re.split(r" (?=\[)", text) if narrow else [text]
    return _wrapped(text, _TEXT_WIDTH if narrow else _WIDE_TEXT_WIDTH)


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]


def _width(layout: Layout) -> float:
    """Estimate the width in points, in 8 pt type."""

    def points(line: str) -> float:
        return sum(
            2.5 if x in " .,:()[]il" else 6 if x.isupper() or x in "±−+=" else 4.3 for x in line
        )

    columns = list(zip(*layout, strict=True))
    widths = (max(points(line) for cell in column for line in cell) for column in columns)
    return sum(widths) + 8 * (len(columns) - 1)


def _cell(lines: list[str], side: str, anchor: str) -> str:
    text = r"\\".join(line.translate(_ESCAPES) for line in lines)
    if len(lines) == 1:
        return text
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}"


def _caption(sentences: Sequence[str]) -> str:
    """Let a line break inside settings and ids, which can be wider than a column."""
    pieces = re.split(r"(?<=[.=:/_])(?=[^\W\d])|(?<=\w{24})(?=\w)", one_line(" ".join(sentences)))
    text = r"\hspace{0pt}".join(piece.translate(_ESCAPES) for piece in pieces)
    return rf"\caption{{{text}}}"
