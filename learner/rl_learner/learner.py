"""The one role that changes weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rl_learner.batches import Replay, batches
from rl_repr.agents import build_agent
from rl_repr.config import Config
from rl_repr.envs import EnvSpec
from rl_repr.hardware import Device, default_threads, keep_freed_memory, pick_device, use_threads
from rl_repr.seeding import draw_seed, stream
from rl_repr.weights import Weights, snapshot


@dataclass(frozen=True)
class Trained:
    """A round's report: the new weights' version, and metrics summed over its updates."""

    version: int
    sums: dict[str, float]


class Learner:
    """Holds the agent, and the priority index beside it.

    Args:
        make_replay: Builds replay here, where the learner runs.
        threads: None for a number that suits this machine.
    """

    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        make_replay: Callable[[], Replay],
        *,
        device: Device = "auto",
        threads: int | None = None,
    ) -> None:
        self._config = config
        self._threads = threads or default_threads()
        self._device = pick_device(device)
        use_threads(self._threads)
        keep_freed_memory()
        torch.manual_seed(draw_seed(stream(config.seed, "learner")))
        self._agent = build_agent(config, spec, self._device)
        self._replay = make_replay()
        self._version = 0

    def hardware(self) -> dict[str, str | int]:
        """What this role computes with."""
        use_threads(self._threads)
        return {
            "device": str(self._device),
            "threads": torch.get_num_threads(),
            "precision": "bf16" if self._agent.bf16 else "fp32",
        }

    def weights(self) -> Weights:
        """The policy, for collectors and the evaluator."""
        return Weights(self._version, snapshot(self._agent.policy))

    def networks(self) -> dict[str, np.ndarray]:
        """Every network, for a checkpoint."""
        return snapshot(self._agent)

    def train(self, steps: int, updates: int, *_inserts: None) -> tuple[Weights, Trained]:
        """Make one round's updates, from the run's first `steps` steps only.

        Args:
            _inserts: The shards' receipts. Taking them makes this call wait for its data.
        """
        config = self._config
        use_threads(self._threads)
        self._replay.advance(config.stream_lengths(steps))
        totals: Tensor | float = 0.0
        for draw, clips in batches(
            self._replay,
            count=updates,
            size=config.agent.batch_size,
            beta=config.beta(steps),
            prefetch=config.replay.prefetch,
        ):
            update = self._agent.update(clips.map(self._to_device), self._to_device(draw.weights))
            totals = totals + torch.stack(list(update.metrics.values()))
            if config.replay.priority_exponent:
                self._replay.update(draw, update.priorities.cpu().numpy())

        sums = dict(zip(update.metrics, torch.as_tensor(totals).tolist(), strict=True))
        if broken := [name for name, value in sums.items() if not math.isfinite(value)]:
            raise FloatingPointError(
                f"Training diverged at step {steps}: {broken[0]} is {sums[broken[0]]}. "
                "A lower agent.learning_rate may help."
            )
        self._version += 1
        return self.weights(), Trained(self._version, sums)

    def _to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device, non_blocking=True)
