"""The one role that changes weights."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rl_learner.feeds import Metrics, ReplayFeed, RolloutFeed
from rl_repr.agents import build_agent
from rl_repr.agents.base import OffPolicyAgent, OnPolicyAgent
from rl_repr.config import Config
from rl_repr.envs import EnvSpec
from rl_repr.hardware import Device, default_threads, keep_freed_memory, pick_device, use_threads
from rl_repr.seeding import draw_seed, stream
from rl_repr.weights import Weights, snapshot


@dataclass(frozen=True)
class Trained:
    """A round's report: the new weights' version, and each metric's sum and count."""

    version: int
    sums: dict[str, float]
    counts: dict[str, int]


class Learner:
    """Holds the agent, and the priority index beside it.

    Args:
        make_replay: Builds the `Replay` or `Streams` that the agent needs, where the learner runs.
        inherited: Arrays, named as in `networks`, that replace their initial values.
        threads: None for a number that suits this machine.
    """

    _feed: ReplayFeed | RolloutFeed

    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        make_replay: Callable[[], Any],
        *,
        inherited: Mapping[str, np.ndarray] | None = None,
        device: Device = "auto",
        threads: int | None = None,
    ) -> None:
        self._threads = threads or default_threads()
        self._device = pick_device(device)
        use_threads(self._threads)
        keep_freed_memory()
        torch.manual_seed(draw_seed(stream(config.seed, "learner")))
        self._agent = agent = build_agent(config, spec, self._device)
        for name, array in (inherited or {}).items():
            agent.state_dict()[name].copy_(torch.tensor(array))
        if isinstance(agent, OffPolicyAgent):
            self._feed = ReplayFeed(config, agent, make_replay())
        else:
            assert isinstance(agent, OnPolicyAgent)
            self._feed = RolloutFeed(config, agent, make_replay())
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
        feed = self._feed.train(steps=steps, updates=updates, version=self._version)
        return self._run(feed, steps)

    def pretrain(self, steps: int, updates: int) -> tuple[Weights, Trained]:
        """Make some of the updates that TempAl's encoder gets from the first `steps` steps."""
        assert isinstance(self._feed, RolloutFeed)
        return self._run(self._feed.pretrain(steps=steps, updates=updates), steps)

    def _run(self, feed: Metrics, steps: int) -> tuple[Weights, Trained]:
        use_threads(self._threads)
        logged = defaultdict(list)
        for metrics in feed:
            for name, value in metrics.items():
                logged[name].append(value)
        totals = torch.stack([torch.stack(values).sum() for values in logged.values()])
        sums = dict(zip(logged, totals.tolist(), strict=True))
        if broken := [name for name, value in sums.items() if not math.isfinite(value)]:
            raise FloatingPointError(
                f"Training diverged at step {steps}: {broken[0]} is {sums[broken[0]]}. "
                "A lower learning rate may help."
            )
        self._version += 1
        counts = {name: len(values) for name, values in logged.items()}
        return self.weights(), Trained(self._version, sums, counts)
