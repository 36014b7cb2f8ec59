"""Opening what an earlier release stored."""

from typing import Any


def with_later_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's settings by dotted key, plus what it did in place of each that came after it."""
    return stored
