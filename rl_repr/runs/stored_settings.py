"""Writing and reading a run's `config.yaml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_repr.runs.migration import with_later_settings
from rl_repr.settings import documents
from rl_repr.settings.documents import Layer
from rl_repr.runs.endings import FILE, FIRST_LINE, LAST_LINE, check_whole

__all__ = ["FILE", "check_whole", "dump", "has_earlier_flow_loss", "read"]


def dump(tree: Mapping[str, Any]) -> str:
    return f"{FIRST_LINE}\n{documents.dump(tree)}{LAST_LINE}\n"


def read(directory: Path) -> Layer:
    """A run's settings by dotted key, with what it did in place of any that came after it."""
    check_whole(directory)
    return with_later_settings(documents.flatten(documents.read(directory / FILE)))


def has_earlier_flow_loss(settings: Layer) -> bool:
    """Whether stored settings are of PSRL's first flow loss, which explained only augmentation."""
    has_flow = "C" in str(settings.get("objectives.psrl.terms"))
    return has_flow and "objectives.psrl.still_weight" not in settings
