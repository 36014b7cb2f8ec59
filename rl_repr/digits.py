"""Formats scores by significant digits, since their scale depends on the environment."""

import math

_SIGNIFICANT = 3
_MOST_PLACES = 8
# A figure this much smaller than the one beside it is only floating-point noise.
_NOISE = 1e-6


def places_for(value: float, spread: float | None = None) -> int:
    """Count the decimal places that show three digits of `value` and two of its spread."""
    sizes = [size if math.isfinite(size) else 0 for size in (abs(value), spread or 0)]
    return max(
        (
            digits - 1 - math.floor(math.log10(size))
            for size, digits in zip(sizes, (_SIGNIFICANT, _SIGNIFICANT - 1), strict=True)
            if size > _NOISE * max(sizes)
        ),
        default=0,
    )


def rounded(value: float, places: int, least: int = 1) -> str:
    """Format to that many decimal places, and drop trailing zeros beyond the first `least`."""
    if places > _MOST_PLACES and 0 < abs(short := round(value, places)) < 1e-4:
        return f"{short:.15g}"
    whole, point, fraction = f"{value:z,.{max(places, least)}f}".partition(".")
    return whole + (point and point + fraction.rstrip("0").ljust(least, "0"))


def score_text(value: float, std: float | None = None) -> str:
    """Format a score, such as `0.05` or `1,204.1 ± 80.3`."""
    places = places_for(value, std)
    return " ± ".join(rounded(number, places) for number in (value, std) if number is not None)
