"""A PPO run taken apart: a collector, a shard and an agent, moved by hand."""

import numpy as np
import torch

from naive_replay import calls
from rl_actors import Collector
from rl_learner.feeds import RolloutFeed
from rl_replay import Shard, Streams
from rl_repr.agents.ppo.agent import Situations
from rl_repr.agents.registry import build_agent
from rl_repr.compute.weights import snapshot
from rl_repr.envs import inspect_env
from rl_repr.experience import Weights
from rl_repr.recipes.resolution import resolve
from scripted import SIZE

NO_RANDOM_PHASE = {"tempal.random_steps": 0, "tempal.pretraining_updates": 0}


class Parts:
    def __init__(self, recipe="ppo", env="Catch", settings=None):
        fixed = {"env.id": env, "env.frame_size": SIZE, "precision": "fp32", "envs": 2}
        if resolve(recipe, settings={"env.id": env}).env.main == "state":
            del fixed["env.frame_size"]
        self.config = config = resolve(recipe, preset="smoke", settings=fixed | (settings or {}))
        self.spec = spec = inspect_env(config.env)
        torch.manual_seed(0)
        self.agent = build_agent(config, spec, torch.device("cpu"))
        self.collector = Collector(config, spec, range(config.groups))
        envs = range(config.envs)
        layout = {"frame_shape": spec.stored_shape, "frame_dtype": spec.frame_dtype}
        self.shard = Shard(envs, ring=config.ring_per_env, clip=config.clip_spec, **layout)
        self.streams = Streams(calls({envs: self.shard}), np.random.default_rng(0))
        self.rounds = 0

    def play(self):
        """One more round, with the agent's current weights. Returns it as tensors."""
        config, length = self.config, self.config.steps_per_round
        weights = Weights(self.rounds, snapshot(self.agent.policy))
        self.rounds += 1
        self.shard.insert(self.collector.collect(weights, self.rounds * config.round_size)[0])
        steps = range((self.rounds - 1) * length, self.rounds * length)
        return self.streams.rollout(steps, config.clip_spec.history).map(torch.from_numpy)

    def train_round(self, version):
        """The metrics of the newest round's updates, by a learner at that version."""
        config = self.config
        steps = self.rounds * config.round_size
        feed = RolloutFeed(config, self.streams, torch.from_numpy, steps, 0, version)
        updates = config.agent.updates_in(config, config.round_size)
        return list(self.agent.train_round(feed, updates))

    def align(self):
        steps = range(self.config.steps_per_round)
        return self.agent.align(torch.from_numpy(self.streams.pairs(steps, count=16, window=4)))

    def sharpen(self):
        """A new policy is nearly uniform whatever it sees, which would hide a wrong input."""
        with torch.no_grad():
            for name, parameter in self.agent.policy.named_parameters():
                if name in ("head.policy.weight", "history.policy.5.weight"):
                    parameter.mul_(300)

    def recomputed(self, rollout):
        """The learner's [E, T] log-probabilities of the actions taken, and values."""
        with torch.no_grad():
            seen = self.agent.see(rollout.frames)
            situations = Situations(rollout.histories.flatten(0, 1))
            distribution, values = self.agent.evaluate(seen, situations)
        chosen = distribution.log_prob(rollout.actions.flatten())
        return chosen.view_as(rollout.actions), values.view_as(rollout.actions)
