"""Auxiliary losses. To add one, write its file and give it a field in `ObjectivesConfig`."""

from rl_repr.objectives.base import ObjectiveConfig
from rl_repr.objectives.psrl import PSRLConfig
from rl_repr.settings import Settings

__all__ = ["ObjectivesConfig"]


class ObjectivesConfig(Settings):
    """The objectives of a run; their losses add up."""

    psrl: PSRLConfig | None = None

    def enabled(self) -> dict[str, ObjectiveConfig]:
        """The objectives to build, by name."""
        return {name: config for name, config in self if config is not None and config.enabled}
