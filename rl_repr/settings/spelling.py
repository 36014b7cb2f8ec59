"""Counts and names as people type them."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

_COUNT = re.compile(r"([-+]?\d[\d_]*(?:\.[\d_]*)?(?:e[-+]?\d{1,3})?) ?([km]?)", re.IGNORECASE)
_SUFFIXES = {"": 1, "k": 1000, "m": 1_000_000}


def whole_number(value: Any) -> int:
    """Such as `100000`, `100_000`, `1e5`, `100k` or `0.1M`. Anything else is a `ValueError`."""
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if found := _COUNT.fullmatch(str(value).strip()):
        numerator, denominator = Decimal(found[1]).as_integer_ratio()
        number, rest = divmod(numerator * _SUFFIXES[found[2].lower()], denominator)
        if not rest:
            return number
    raise ValueError("it should be a whole number, such as 20000, 20_000, 2e4 or 20k")


def listed_name(name: Any, choices: Iterable[Any]) -> Any:
    """The one choice that differs from `name` only in case, or in `_` for `-`; else `name`."""

    def folded(text: str) -> str:
        return text.lower().replace("_", "-")

    if not isinstance(name, str):
        return name
    alike = [one for one in choices if isinstance(one, str) and folded(one) == folded(name)]
    return alike[0] if len(alike) == 1 else name
