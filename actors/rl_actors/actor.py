"""What collectors and the evaluator share."""

import torch

from rl_repr.agents.registry import build_policy
from rl_repr.compute.hardware import use_threads
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec

# Sums round differently on more threads, and actors gain more from being many than from being wide.
THREADS = 1


class Actor:
    """Plays a CPU copy of the policy."""

    def __init__(self, config: RunConfig, spec: EnvSpec) -> None:
        use_threads(THREADS)
        self._config = config
        self._policy = build_policy(config, spec)

    def hardware(self) -> dict[str, str | int]:
        """What this role computes with."""
        use_threads(THREADS)
        return {"device": "cpu", "threads": torch.get_num_threads()}
