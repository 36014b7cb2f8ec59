"""Keeping all of a DMControl run's actors on one renderer, because renderers' pixels differ."""

import socket
from typing import Any

from rl_actors.actor import Actor
from rl_actors.collector import Collector
from rl_actors.evaluator import Evaluator
from rl_repr.envs import rendering
from rl_repr.errors import ConfigError
from rl_repr.runs.checkpoint import Checkpoint


class _DMControlActor(Actor):
    """An actor that checks its own machine's renderer, which the driver cannot see on a cluster.

    Args:
        renderer: The run's renderer, or None if it has not chosen one yet.
    """

    def __init__(self, renderer: str | None, *args: Any) -> None:
        rendering.prefer(renderer)
        check_renderer(renderer)
        super().__init__(*args)

    def hardware(self) -> dict[str, str | int]:
        return super().hardware() | rendering.in_use()


class DMControlCollector(_DMControlActor, Collector):
    pass


class DMControlEvaluator(_DMControlActor, Evaluator):
    pass


def prefer_renderer_of(checkpoint: Checkpoint) -> str | None:
    """Ask for the run's renderer, and return it. Call this before any environment opens."""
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
