"""Any agent with any objectives on real experience, moved by hand."""

import copy

import numpy as np
import torch

from naive_replay import calls
from rl_actors import Collector
from rl_replay import Shard, Streams, WindowedStreams
from rl_repr.agents.registry import build_agent
from rl_repr.compute.weights import snapshot
from rl_repr.envs import inspect_env
from rl_repr.experience import Weights
from rl_repr.objectives import Context
from rl_repr.recipes.resolution import resolve

SIZES = {
    "rainbow": 50,
    "sac": 36,
    "drqv2": 36,
    "ppo": 44,
    "tempal": 44,
    "planet": 62,
    "dreamer": 62,
    "dreamerv3": 32,
    "simple": 24,
}  # each leaves PSRL 2×2 cells or more


class Pairing:
    """One environment's first `steps` steps, and an agent. `env` suits the recipe by default."""

    def __init__(self, recipe, settings=None, *, env=None, steps=24, device="cpu"):
        env = env or (
            "Reach" if recipe.startswith(("sac", "drqv2", "planet", "dreamer")) else "Catch"
        )
        agent = resolve(recipe, settings={"env.id": env}).agent
        fixed = {"env.id": env, "env.frame_size": SIZES[agent.kind], "precision": "fp32", "envs": 1}
        if agent.kind == "simple":
            fixed |= {"agent.cycle_steps": steps}
        if agent.sampling == "rollouts":
            fixed |= {"steps_per_round": steps, "agent.epochs": 1}
        self.config = config = resolve(recipe, preset="smoke", settings=fixed | (settings or {}))
        spec = inspect_env(config.env)
        torch.manual_seed(0)
        self.agent = build_agent(config, spec, torch.device(device))
        self.collector = Collector(config, spec, range(1))
        layout = {"frame_shape": spec.stored_shape, "frame_dtype": spec.frame_dtype}
        self.shard = Shard(range(1), ring=100, clip=config.clip_spec, **layout)
        self.collect(steps)

    def collect(self, steps):
        self.steps = steps
        self.shard.insert(self.collector.collect(Weights(0, snapshot(self.agent.policy)), steps)[0])

    def clips(self, steps):
        clips = self.shard.fetch(np.zeros(len(steps), int), np.array(steps))
        return clips.split().map(self._tensor)

    def context(self, steps):
        return Context.of_clips(self.agent.host, self.clips(steps))

    def rollout(self, steps=None):
        streams = Streams(calls({range(1): self.shard}), None)
        return streams.rollout(steps or range(self.steps), self.config.clip_spec.history).map(
            self._tensor
        )

    def windows(self, spec=None, seed=0):
        streams = WindowedStreams(calls({range(1): self.shard}), np.random.default_rng(seed))
        spec = spec or self.config.agent.window_spec
        return streams.windows(spec, np.array([self.steps]), self.steps)[0].map(self._tensor)

    def update(self):
        """One update; returns its metrics."""
        if self.config.agent.sampling == "clips":
            return self.agent.update(self.clips(range(8)), self._tensor(np.ones(8, "f"))).metrics
        if self.config.agent.sampling == "windows":
            return self.agent.update(self.windows())[0]
        return list(self.agent.learn(self.rollout()))[-1]

    def moved_by_an_update(self):
        """The names of the tensors that one update changes. Its metrics are left in `metrics`."""
        before = copy.deepcopy(self.agent.state_dict())
        self.metrics = self.update()
        return {
            name for name, now in self.agent.state_dict().items() if not now.equal(before[name])
        }

    def parts_moved_by_an_update(self):
        moved = (name.split(".") for name in self.moved_by_an_update())
        return {".".join(name[: 2 if name[0] in ("policy", "objectives") else 1]) for name in moved}

    def _tensor(self, array):
        return torch.from_numpy(array).to(self.agent.device)
