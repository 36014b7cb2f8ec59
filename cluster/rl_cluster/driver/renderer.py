"""Holding all of a DMControl run's actors to one renderer, since each draws other pixels."""

import socket
from typing import Any

from rl_actors import Collector, Evaluator
from rl_actors.actor import Actor
from rl_repr.config import RunConfig
from rl_repr.envs import rendering
from rl_repr.errors import ConfigError
from rl_repr.runs.checkpoint import Checkpoint


class _Rendering(Actor):
    """It checks where it starts, since the driver cannot see a cluster's hardware.

    Args:
        renderer: The run's; None while it has yet to choose.
    """

    def __init__(self, renderer: str | None, *args: Any) -> None:
        rendering.prefer(renderer)
        check_renderer(renderer)
        super().__init__(*args)

    def hardware(self) -> dict[str, str | int]:
        return super().hardware() | rendering.in_use()


class RenderingCollector(_Rendering, Collector):
    pass


class RenderingEvaluator(_Rendering, Evaluator):
    pass


def sees_rendered_pixels(config: RunConfig) -> bool:
    return config.env.family == "dmc" and config.env.observation == "pixels"


def prefer_renderer_of(checkpoint: Checkpoint) -> str | None:
    """Call it before any environment opens, which fixes the renderer. Returns the run's."""
    renderer: str | None = checkpoint.state.get("provenance", {}).get("renderer")
    rendering.prefer(renderer)
    return renderer


def check_renderer(renderer: str | None) -> None:
    """Refuse to go on in this process with another renderer, or with none."""
    if problem := rendering.load_suite()[1]:
        raise ConfigError(problem)
    if renderer not in (None, here := rendering.in_use()["renderer"]):
        software = renderer == rendering.SOFTWARE
        needs = "Install libosmesa6 there" if software else "Use machines with such a GPU"
        raise ConfigError(
            f"The run's renderer is {renderer}, but {socket.gethostname()} renders with {here}, "
            f"whose pixels differ. {needs} and unset MUJOCO_GL, or go on with `rl-repr resume "
            "--new-renderer`."
        )
