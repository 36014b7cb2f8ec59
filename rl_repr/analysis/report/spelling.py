"""How a report writes settings, and how it tells whether they differ."""

import json
from collections.abc import Sequence
from typing import Any

from rl_repr.settings.documents import Layer

ABSENT = "(absent)"


def spelt(key: str, value: Any) -> str:
    """Write a setting as the command line takes it."""
    return f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}"


def listed(settings: Layer) -> str:
    return ", ".join(spelt(*setting) for setting in settings.items())


def differing(layers: Sequence[Layer]) -> list[str]:
    """List the keys that do not have one value in all the layers."""
    keys = sorted({key for layer in layers for key in layer})
    return [key for key in keys if len({as_key(layer.get(key, ABSENT)) for layer in layers}) > 1]


def as_key(*parts: Any) -> str:
    return json.dumps(parts, sort_keys=True, default=str)
