"""The user's choices for a report's charts: their size and their smoothing."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from rl_repr.analysis.report.curves import SMOOTH
from rl_repr.errors import ConfigError

# In inches, a column and the full width of a two-column paper.
COLUMN, PAGE = 3.25, 6.75
_LEAST_WIDTH, _LEAST_HEIGHT, _MOST = 2, 1, 20


class Look(NamedTuple):
    """`width` and `height` are in inches. Where one is None, it follows from the contents."""

    smooth: float = SMOOTH
    width: float | None = None
    height: float | None = None

    @classmethod
    def parse(cls, smooth: float | None, size: str | float | Sequence[float] | None) -> Self:
        smooth = SMOOTH if smooth is None else smooth
        if not (isinstance(smooth, int | float) and 0 <= smooth <= 1):
            raise ConfigError(
                f"--smooth cannot be {smooth!r}. It is the share of the budget that each point "
                "averages over, from 0 to 1, such as 0.1."
            )
        return cls(smooth, *(() if size is None else _inches(size)))


def _inches(size: str | float | Sequence[float]) -> list[float]:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    text = text.lower().replace("column", str(COLUMN)).replace("page", str(PAGE))
    try:
        sides = [float(side.strip().removesuffix("in")) for side in re.split("[x×]", text)]
    except ValueError:
        sides = []
    limits = zip(sides, (_LEAST_WIDTH, _LEAST_HEIGHT), strict=False)
    if len(sides) not in (1, 2) or not all(least <= side <= _MOST for side, least in limits):
        raise ConfigError(
            f"--size cannot be {size!r}. Give column, page, a width in inches, or a width and a "
            f"height such as 3.25x2, from {_LEAST_WIDTH}x{_LEAST_HEIGHT} to {_MOST}x{_MOST}."
        )
    return sides
