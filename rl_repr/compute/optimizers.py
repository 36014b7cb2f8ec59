"""The optimisers that world models use besides Adam. Neither reads a value back from the device."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class _WarmingUp(torch.optim.Optimizer):
    """The rate rises linearly over the first `warmup` steps."""

    def __init__(
        self, parameters: Iterable[nn.Parameter], *, learning_rate: float | Tensor, warmup: int
    ) -> None:
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        super().__init__(trained, {"lr": learning_rate, "warmup": warmup})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (one for one in group["params"] if one.grad is not None):
                state = self.state[weight]
                if not state:
                    state |= {"step": weight.new_zeros(())} | self.new_state(weight)
                warmth = (state["step"] + (not group["warmup"])) / max(group["warmup"], 1)
                state["step"] += 1
                weight -= self.direction(weight, weight.grad, state) * (
                    group["lr"] * warmth.clamp(max=1)
                )

    def new_state(self, weight: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def direction(self, weight: Tensor, gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
        """What a rate of 1 would take from the weight. `state` has the step, counted from 1."""
        raise NotImplementedError


class LaProp(_WarmingUp):
    """DreamerV3's: clip each tensor (Brock et al. 2021), divide by the RMS, then add momentum."""

    def new_state(self, weight: Tensor) -> dict[str, Tensor]:
        return {"mean_square": torch.zeros_like(weight), "momentum": torch.zeros_like(weight)}

    def direction(self, weight: Tensor, gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
        limit = 0.3 * weight.norm().clamp(min=1e-3)
        gradient = gradient / (gradient.norm() / limit).clamp(min=1)
        mean_square = state["mean_square"].mul_(0.999).addcmul_(gradient, gradient, value=0.001)
        rms = (mean_square / (1 - 0.999 ** state["step"])).sqrt_().add_(1e-20)
        return state["momentum"].lerp_(gradient.div_(rms), 0.1) / (1 - 0.9 ** state["step"])


class Adafactor(_WarmingUp):
    """Shazeer and Stern's (2018), with steps relative to each tensor's size and no momentum.

    torch's own factors a kernel by its rows and columns instead of by its channels.
    """

    def new_state(self, weight: Tensor) -> dict[str, Tensor]:
        if weight.ndim < 2:
            return {"mean_square": torch.zeros_like(weight)}
        return {"rows": torch.zeros_like(weight[:, :1]), "columns": torch.zeros_like(weight[:1])}

    def direction(self, weight: Tensor, gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
        squares, rate = gradient.square() + 1e-30, state["step"] ** -0.8
        if weight.ndim < 2:
            update = gradient * state["mean_square"].lerp_(squares, rate).rsqrt()
        else:
            rows = state["rows"].lerp_(squares.mean(dim=1, keepdim=True), rate)
            columns = state["columns"].lerp_(squares.mean(dim=0, keepdim=True), rate)
            update = gradient * (rows / rows.mean(dim=0)).rsqrt() * columns.rsqrt()
        return update * (_rms(weight).clamp(min=1e-3) / _rms(update).clamp(min=1))


def _rms(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()
