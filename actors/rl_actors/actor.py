"""What collectors and the evaluator share."""

import torch

from rl_actors.renderer import check_renderer
from rl_repr.agents.registry import build_policy
from rl_repr.compute.hardware import use_threads
from rl_repr.config import RunConfig
from rl_repr.envs import EnvConfig, EnvSpec, rendering

# Sums round differently on more threads, and actors gain more from being many than from being wide.
THREADS = 1


class Actor:
    """Plays a CPU copy of the policy.

    Args:
        renderer: The run's DMControl renderer, if it has chosen one. Each actor checks its own
            machine's, which the driver cannot see on a cluster.
    """

    def __init__(self, config: RunConfig, spec: EnvSpec, *, renderer: str | None = None) -> None:
        if renderer is not None:
            check_renderer(renderer)
        use_threads(THREADS)
        self._config = config
        self._policy = build_policy(config, spec)

    def hardware(self) -> dict[str, str | int]:
        """What this role computes with."""
        use_threads(THREADS)
        threads = torch.get_num_threads()
        return {"device": "cpu", "threads": threads, **renderer_in_use(self._config.env)}


def renderer_in_use(env: EnvConfig) -> dict[str, str]:
    """The `renderer` and its `backend`, if DMControl draws the frames."""
    return rendering.in_use() if env.family == "dmc" and env.observation == "pixels" else {}
