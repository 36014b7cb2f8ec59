"""Networks, objectives, agents, environments and recipes for learning from pixels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rl_repr.errors import BadData, ConfigError

if TYPE_CHECKING:
    from rl_repr.trained import load_encoder, load_policy

__all__ = ["BadData", "ConfigError", "load_encoder", "load_policy"]


def __getattr__(name: str) -> Any:
    """The loaders import most of the package, which its own modules could not wait for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("rl_repr.trained"), name)
