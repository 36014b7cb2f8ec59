"""Agents as a user would write them, named as `own_agents:Class`."""

import torch
from pydantic import Field
from torch import nn

from rl_repr.agents import (
    Decision,
    OffPolicyAgent,
    OffPolicyConfig,
    OnPolicyAgent,
    OnPolicyConfig,
    Phase,
    Policy,
    Scheduled,
    Update,
    descend,
)


class CountingPolicy(Policy):
    """It counts each episode's steps in its state, and acts out that count, modulo 3."""

    def __init__(self, run, spec):
        super().__init__(run, spec)
        self.estimate = nn.Parameter(torch.zeros(2))

    def initial_state(self, count):
        return {"age": torch.zeros(count, dtype=torch.int64)}

    def act(self, observation, state, first, exploration):
        age = torch.where(first, 0, state["age"] + 1)
        return Decision(age % 3, {}), {"age": age}


class Counting(OffPolicyAgent):
    """It learns the mean n-step return, and has two phases before that."""

    class Config(OffPolicyConfig):
        n_step: Scheduled[int] = Field(1, ge=1)
        discount: Scheduled[float] = Field(1, ge=0, le=1)

        @property
        def horizon(self):
            return self.n_step

        def phases(self, run):
            first = Phase("first", run.replay.warmup_steps, updates=5, updates_per_slice=2)
            return [first, Phase("second", steps=10, updates=3)]

        def unused_in(self, run):
            return {"encoder": "it only counts"}

    Policy = CountingPolicy

    def __init__(self, run, spec, device):
        super().__init__(run, spec, device)
        self.any_name = torch.optim.RMSprop(self.policy.parameters(), 0.1, momentum=0.5)
        self.another = torch.optim.NAdam(self.policy.parameters(), 0.1)
        self.dice = torch.Generator().manual_seed(0)

    def pretrain(self, phase, replay, updates):
        for clips, weights in replay.sample(updates):
            yield {phase: self.update(clips, weights).metrics["loss/total"]}

    def update(self, clips, weights):
        returns, factors = self.n_step_return(clips)
        errors = (
            self.policy.estimate.sum() - returns + torch.rand(1, generator=self.dice)
        ).square()
        descend(self.any_name, errors.mean(), max_norm=None)
        self.another.step()
        # A scripted frame's third pixel is its step.
        gap = clips.bootstrap[:, -1, 0, 0, 2].float() - clips.frames[:, -1, 0, 0, 2]
        logged = {"loss/total": errors.mean(), "seen/return": returns.mean()}
        return Update(errors, logged | {"seen/factor": factors.mean(), "seen/gap": gap.mean()})


class ClockPolicy(CountingPolicy):
    """Its action is the current value of the setting `action`."""

    def act(self, observation, state, first, exploration):
        action = self.value_of(self.config.action, exploration) if exploration else 0
        return Decision(torch.full(first.shape, action), {}), state


class Clock(OnPolicyAgent):
    """It makes one update for each rollout, and its phases read the latest rollout too."""

    class Config(OnPolicyConfig):
        action: Scheduled[int] = Field(0, ge=0)

        def updates_per_rollout(self, run):
            return 1

        def phases(self, run):
            return [Phase("a", 1, updates=4, updates_per_slice=2), Phase("b", 1, updates=1)]

        def unused_in(self, run):
            return super().unused_in(run) | {"encoder": "it only reads the clock"}

    Policy = ClockPolicy

    def __init__(self, run, spec, device):
        super().__init__(run, spec, device)
        self.optimizer = torch.optim.SGD(self.policy.parameters(), 0.1)

    def pretrain(self, phase, replay, updates):
        for _ in range(updates):
            yield from self.learn(replay.latest())

    def learn(self, rollout):
        loss = (self.policy.estimate.sum() - rollout.rewards).square().mean()
        descend(self.optimizer, loss, max_norm=None)
        yield {"loss/total": loss}


class WithoutAnEncoder(Counting):
    Config = OffPolicyConfig


class WithoutAPolicy(OffPolicyAgent):
    def update(self, clips, weights):
        raise NotImplementedError


class WithoutAnUpdate(OffPolicyAgent):
    Policy = CountingPolicy
