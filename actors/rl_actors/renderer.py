"""Keeping all of a DMControl run's actors on one renderer, because renderers' pixels differ."""

import socket

from rl_repr.envs import rendering
from rl_repr.errors import ConfigError
from rl_repr.runs.checkpoint import Checkpoint


def prefer_renderer_of(checkpoint: Checkpoint) -> str | None:
    """Ask for the run's renderer, and return it. Call this before any environment opens."""
    renderer: str | None = checkpoint.state.get("provenance", {}).get("renderer")
    rendering.prefer(renderer)
    return renderer


def check_renderer(renderer: str) -> None:
    """Refuse to go on in this process with another renderer, or with none."""
    rendering.prefer(renderer)
    if problem := rendering.load_suite()[1]:
        raise ConfigError(problem)
    if renderer != (here := rendering.in_use()["renderer"]):
        software = renderer == rendering.SOFTWARE
        needs = "Install libosmesa6 there" if software else "Use machines with such a GPU"
        raise ConfigError(
            f"The run's renderer is {renderer}, but {socket.gethostname()} renders with {here}, "
            f"whose pixels differ. {needs} and unset MUJOCO_GL, or go on with `rl-repr resume "
            "--new-renderer`."
        )
