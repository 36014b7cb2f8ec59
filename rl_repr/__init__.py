"""Networks, objectives, agents, environments and recipes for learning from pixels."""

from rl_repr.errors import ConfigError

__all__ = ["ConfigError"]
