"""Short ways to write settings: `env: Pong` and `augmentation: shift+intensity`."""

from collections.abc import Mapping
from typing import Any

from rl_repr.errors import ConfigError, nearest
from rl_repr.networks.augment import USUAL_AMOUNTS
from rl_repr.settings.documents import Layer, flatten
from rl_repr.settings.spelling import listed_name


def spelt_out(settings: Mapping[str, Any]) -> Layer:
    """A user's settings by dotted key. A key that is written out beats its shorthand."""
    layer, implied = flatten(settings), {}
    if isinstance(layer.get("env"), list):
        raise ConfigError("env is a list, but a run has one environment. A sweep takes several.")
    if isinstance(layer.get("env"), str) or callable(layer.get("env")):
        implied["env.id"] = layer.pop("env")
    if isinstance(layer.get("augmentation"), str):
        implied |= _augmentation(layer.pop("augmentation"))
    return implied | layer


def _augmentation(text: str) -> Layer:
    chosen = {listed_name(part.strip(), ["none", *USUAL_AMOUNTS]) for part in text.split("+")}
    if unknown := chosen - {"none", *USUAL_AMOUNTS}:
        raise ConfigError(
            f"Unknown augmentation {min(unknown)!r}; the nearest is "
            f"{nearest(min(unknown), ['none', *USUAL_AMOUNTS])!r}. Name none, or join any of "
            f"{', '.join(USUAL_AMOUNTS)} with +."
        )
    return {f"augmentation.{name}": n * (name in chosen) for name, n in USUAL_AMOUNTS.items()}
