"""The optimiser, the gradient step and the moving average that every learner shares."""

import copy
from collections.abc import Iterable
from inspect import unwrap
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rl_repr.compute import shares

Module = TypeVar("Module", bound=nn.Module)

# With β₁ = 0.9, a moment that survives one check is still a normal float at the next, even after it
# is multiplied by the learning rate.
_FADED, _STEPS_BETWEEN_DROPS = 1e-30, 50
_ADAM_OPTIONS = ("lr", "eps", "weight_decay", "amsgrad", "maximize")


class QuickToStart(torch.optim.Optimizer):
    """torch's own two methods import the compiler, which takes two seconds at every start."""

    add_param_group = unwrap(torch.optim.Optimizer.add_param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None


class CpuAdam(QuickToStart, torch.optim.Adam):
    """torch's fused Adam, which clips the gradient in the same pass over the weights."""

    @torch.no_grad()
    def step(self, closure: Any = None, *, divisor: Tensor | None = None) -> Any:
        """Take a step along the gradients, once they are divided by `divisor`."""
        loss = closure and torch.enable_grad()(closure)()
        for group in self.param_groups:
            columns: list[list[Tensor]] = [[] for _ in range(6)]  # the kernel's lists of tensors
            self._init_group(group, *columns)  # type: ignore[no-untyped-call]
            if not (steps := columns[-1]):
                continue
            torch._foreach_add_(steps, 1)
            options = {name: group[name] for name in _ADAM_OPTIONS}
            options["beta1"], options["beta2"] = group["betas"]
            kernel = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
            kernel(*columns, **options, grad_scale=divisor)
        return loss


def fused_adam(
    parameters: Iterable[nn.Parameter],
    *,
    learning_rate: float | Tensor,
    epsilon: float = 1e-8,
    beta1: float = 0.9,
    weight_decay: float = 0,
) -> torch.optim.Adam:
    """Build Adam for the trainable parameters, which must have their final device and layout.

    The fused step pairs elements by their place in memory, unchecked. Gradients and moments must
    keep their parameter's channels-last layout, or it silently mixes them up.

    Args:
        weight_decay: AdamW's (Loshchilov and Hutter 2019), of matrices and kernels only.
    """
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    kind = CpuAdam if all(parameter.is_cpu for parameter in trained) else torch.optim.Adam
    groups: list[dict[str, Any]] = [{"params": trained}]
    if weight_decay:
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": True}
        groups = [{"params": [one for one in trained if one.ndim < 2]}]
        groups += [{"params": [one for one in trained if one.ndim >= 2], **decay}]
    return kind(groups, learning_rate, (beta1, 0.999), epsilon, fused=True)


def drop_faded_moments(adam: torch.optim.Optimizer) -> None:
    """Zero the moments that are about to become denormal, which slows Intel CPUs several times.

    Dead units have such moments, far too small to move a weight. Call this between steps, since it
    reads a value back from the device.
    """
    for state in adam.state.values():  # a user's agent may have optimisers of other kinds
        if "exp_avg_sq" in state and state["step"].item() % _STEPS_BETWEEN_DROPS == 0:
            for moment in (state["exp_avg"], state["exp_avg_sq"]):
                torch.hardshrink(moment, _FADED, out=moment)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor, max_norm: float | None) -> Tensor:
    """Take one step down `loss`, and return the gradient's norm before clipping.

    Only the optimiser's own parameters get a gradient. The norm is over all its groups. Several
    learners first average their gradients.
    """
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    if not parameters:  # it trained only an encoder, which is frozen
        return loss.new_zeros(())
    optimizer.zero_grad()
    loss.backward(inputs=parameters)
    gradients = [p.grad for p in parameters if p.grad is not None]
    shares.average(gradients)
    if isinstance(optimizer, CpuAdam):
        norm = sum(map(_squared_norm, gradients), torch.zeros(())).sqrt()
        excess = None if max_norm is None else ((norm + 1e-6) / max_norm).clamp(min=1)
        optimizer.step(divisor=excess)
        return norm
    norm = nn.utils.get_total_norm(gradients)
    if max_norm is not None:
        nn.utils.clip_grads_with_norm_(parameters, max_norm, norm)
    optimizer.step()
    return norm


def _squared_norm(gradient: Tensor) -> Tensor:
    """On a CPU, a dot product uses every thread, and `norm` only one."""
    flat = gradient.flatten()
    return flat.dot(flat)


def frozen_copy(module: Module) -> Module:
    """Copy a module as a target network, with no gradients, dropout or running statistics."""
    return copy.deepcopy(module).requires_grad_(False).eval()


@torch.no_grad()
def move_towards(target: nn.Module, online: nn.Module, rate: float) -> None:
    """Move the target's parameters towards the online ones by `rate`, and copy its buffers."""
    if slow := tuple(target.parameters()):
        torch._foreach_lerp_(slow, tuple(online.parameters()), rate)
    for slow_buffer, buffer in zip(target.buffers(), online.buffers(), strict=True):
        slow_buffer.copy_(buffer)
