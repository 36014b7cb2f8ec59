"""Training an agent's encoder on a dataset, through its objectives and without its RL loss."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from rl_repr.agents.base import Agent, Recording
from rl_repr.compute import shares
from rl_repr.compute.acceleration import compilable, recordable
from rl_repr.compute.optimization import descend, move_towards
from rl_repr.experience import Clips
from rl_repr.objectives import Context, spread
from rl_repr.objectives.combined import Metrics


class Pretraining:
    """Any agent's objectives step with the optimiser that would train its encoder in a run."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        if names := list(agent.run.enabled_objectives):
            self._host = agent.objectives[names[0]].host
            trained = {*self._host.encoder.parameters(), *agent.objectives.joint_parameters()}
            self._optimizer, *_ = (
                optimizer
                for name, optimizer in agent.optimizers().items()
                if name not in agent.objectives.optimizers()
                and any(trained.intersection(group["params"]) for group in optimizer.param_groups)
            )

    def train_round(self, updates: Iterable[Recording]) -> Iterator[Metrics]:
        agent = self._agent
        for data in updates:
            metrics = agent.learn_without_rewards(data)
            if agent.objectives:
                clips = agent.normalized(data.clips())
                with shares.splitting(len(clips.frames)):
                    metrics = metrics | self.step(clips.map(shares.own))
            yield metrics

    @recordable
    def step(self, clips: Clips[Tensor]) -> Metrics:
        agent, host = self._agent, self._host
        loss, metrics = self.loss(clips)
        if loss.requires_grad:  # every objective may have an optimiser of its own
            most = getattr(agent.config, "max_gradient_norm", None)
            metrics["gradient_norm"] = descend(self._optimizer, loss, most)
        metrics |= agent.objectives.finish_update(Context.of_clips(host, clips))
        if host.target is not None:
            move_towards(host.target.encoder, host.encoder, agent.config.target_pace)
            move_towards(host.target.head, host.head, agent.config.target_pace)
        losses = [metrics[f"loss/{name}"] for name in agent.run.enabled_objectives]
        return metrics | {"loss/total": torch.stack(losses).sum()}

    @compilable
    def loss(self, clips: Clips[Tensor]) -> tuple[Tensor, Metrics]:
        context, nothing = (
            Context.of_clips(self._host, clips),
            torch.zeros_like(clips.rewards[:, 0]),
        )
        losses, metrics = self._agent.objectives.add_to(nothing, context)
        return losses.mean(), metrics | {"latent_spread": spread(context.query.latent)}
