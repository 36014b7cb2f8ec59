"""Combines a run's objectives, so that every agent trains them in the same way."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from rl_repr.compute import shares
from rl_repr.compute.acceleration import compilable
from rl_repr.compute.mps import to_device
from rl_repr.compute.optimization import descend, fused_adam
from rl_repr.config import ObjectiveConfig
from rl_repr.objectives.base import Objective
from rl_repr.objectives.host import Context, Host
from rl_repr.objectives.registry import objective_class

Metrics = dict[str, Tensor]


class Objectives(nn.Module):
    """Adds each objective to the agent's loss. One with its own learning rate steps separately.

    Args:
        host: The agent's networks, already on `device`, or None if it has no encoder.
    """

    def __init__(
        self, configs: Mapping[str, ObjectiveConfig], host: Host | None, device: torch.device
    ) -> None:
        super().__init__()
        self._optimizers = {}
        for name, config in configs.items():
            assert host is not None
            objective = objective_class(name, config.type)(config, host)
            objective.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            # `add_module` would refuse a name that is also a method's, such as "forward".
            self._modules[name] = to_device(objective, device)
            if config.learning_rate is not None:
                trained = nn.ModuleList([host.encoder, host.head, objective]).parameters()
                self._optimizers[name] = fused_adam(trained, learning_rate=config.learning_rate)

    def __getitem__(self, name: str) -> Objective:
        return self._modules[name]  # type: ignore[return-value]

    def __len__(self) -> int:
        return len(self._modules)

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {f"objectives.{name}": optimizer for name, optimizer in self._optimizers.items()}

    def joint_parameters(self) -> Iterator[nn.Parameter]:
        """Yield the parameters that the agent's optimiser must train."""
        for name in self._joint():
            yield from self[name].parameters()

    def add_to(self, losses: Tensor, context: Context) -> tuple[Tensor, Metrics]:
        """Add the objectives' losses to the agent's [B] losses, and return scalars to log too."""
        metrics: Metrics = {}
        for name in self._joint():
            auxiliary, logged = self.evaluate(name, context)
            losses, metrics = losses + auxiliary, metrics | logged
        return losses, metrics

    def finish_update(self, context: Context, weights: Tensor | float = 1) -> Metrics:
        """Step the separate optimisers, with [B] importance weights, and call `after_update`."""
        metrics: Metrics = {}
        for name, optimizer in self._optimizers.items():
            # Copying the context drops its cached views, which were encoded with older weights.
            losses, logged = self.evaluate(name, replace(context))
            if losses.requires_grad:  # with a frozen encoder, it may have nothing to train
                descend(optimizer, (weights * losses).mean(), max_norm=None)
            metrics |= logged
        for name in self._modules:
            self[name].after_update()
        return metrics

    def _joint(self) -> list[str]:
        return [name for name in self._modules if name not in self._optimizers]

    @compilable
    def evaluate(self, name: str, context: Context) -> tuple[Tensor, Metrics]:
        """Return one objective's weighted [B] losses, and its scalars to log."""
        if shares.is_split() and not self[name].splits_batches:
            return self._evaluate_whole(name, context)
        result, batch = self[name](context), len(context.frames)
        if mistake := _mistake_in(result, batch):
            raise ValueError(
                f"objectives.{name} must return a loss for each sample, of shape ({batch},), "
                f"and a dict of scalars to log, but {mistake}."
            )
        losses = result[0] * (1 if name in self._optimizers else self[name].config.weight)
        logged = {f"loss/{name}": losses} | {f"{name}/{key}": x for key, x in result[1].items()}
        return losses, {
            key: torch.as_tensor(x, device=losses.device).detach().float().mean()
            for key, x in logged.items()
        }

    def _evaluate_whole(self, name: str, context: Context) -> tuple[Tensor, Metrics]:
        joined = context.regrouped(shares.whole)
        with shares.splitting(0):
            losses, logged = self.evaluate(name, joined)
        context.adopt_views(joined.regrouped(shares.own))
        return shares.own(losses), logged


def _mistake_in(result: object, batch: int) -> str | None:
    if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], Mapping):
        return "it does not return such a pair"
    if not isinstance(losses := result[0], Tensor):
        return f"its loss is a {type(losses).__name__}, not a tensor"
    if losses.ndim == 0:
        return "its loss is a scalar. Leave out the mean over the batch"
    # Any other shape would broadcast against the agent's losses without an error.
    return None if losses.shape == (batch,) else f"its loss has the shape {tuple(losses.shape)}"
