"""The optimisers that world models use besides Adam. Neither reads a value back from the device."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rl_repr.compute.optimization import QuickToStart


class _WarmingUp(QuickToStart, ABC):
    """The rate rises linearly from 0 over the first `warmup` steps."""

    def __init__(
        self, parameters: Iterable[nn.Parameter], *, learning_rate: float | Tensor, warmup: int
    ) -> None:
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        super().__init__(trained, {"lr": learning_rate, "warmup": warmup})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if not (weights := [one for one in group["params"] if one.grad is not None]):
                continue
            for weight in (one for one in weights if not self.state[one]):
                self.state[weight] = {"step": weight.new_zeros(())} | self.new_state(weight)
            counters = [self.state[one]["step"] for one in weights]
            torch._foreach_add_(counters, 1)
            steps, warmup = torch.stack(counters), group["warmup"]
            warmth = ((steps - 1) / warmup).clamp(max=1) if warmup else torch.ones_like(steps)
            self.move(weights, steps, group["lr"] * warmth)

    @abstractmethod
    def new_state(self, weight: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def move(self, weights: list[Tensor], steps: Tensor, rates: Tensor) -> None:
        """Update N tensors, given their [N] steps, counted from 1, and their [N] rates."""


class LaProp(_WarmingUp):
    """DreamerV3's: clip each tensor (Brock et al. 2021), divide by the RMS, then add momentum."""

    def new_state(self, weight: Tensor) -> dict[str, Tensor]:
        return {"mean_square": torch.zeros_like(weight), "momentum": torch.zeros_like(weight)}

    def move(self, weights: list[Tensor], steps: Tensor, rates: Tensor) -> None:
        raw: list[Any] = [one.grad for one in weights]
        squares, momenta = (
            [self.state[w][key] for w in weights] for key in ("mean_square", "momentum")
        )
        sizes, norms = (torch.stack(torch._foreach_norm(x)) for x in (weights, raw))
        excess = (norms / (0.3 * sizes.clamp(min=1e-3))).clamp(min=1)
        gradients = torch._foreach_div(raw, excess.unbind())

        torch._foreach_mul_(squares, 0.999)
        torch._foreach_addcmul_(squares, gradients, gradients, 0.001)
        rms = torch._foreach_div(squares, (1 - 0.999**steps).unbind())
        torch._foreach_sqrt_(rms)
        torch._foreach_add_(rms, 1e-20)
        torch._foreach_div_(gradients, rms)

        torch._foreach_lerp_(momenta, gradients, 0.1)
        torch._foreach_addcmul_(weights, momenta, (-rates / (1 - 0.9**steps)).unbind())


class Adafactor(_WarmingUp):
    """Shazeer and Stern's (2018), with steps relative to each tensor's size and no momentum.

    torch's own factors a kernel by its rows and columns instead of by its channels.
    """

    def new_state(self, weight: Tensor) -> dict[str, Tensor]:
        if weight.ndim < 2:
            return {"mean_square": torch.zeros_like(weight)}
        return {"rows": torch.zeros_like(weight[:, :1]), "columns": torch.zeros_like(weight[:1])}

    def move(self, weights: list[Tensor], steps: Tensor, rates: Tensor) -> None:
        for weight, news, rate in zip(weights, steps**-0.8, rates, strict=True):
            state, gradient = self.state[weight], weight.grad
            assert gradient is not None
            squares = gradient.square().add_(1e-30)
            if weight.ndim < 2:
                update = gradient * state["mean_square"].lerp_(squares, news).rsqrt()
            else:
                rows = state["rows"].lerp_(squares.mean(dim=1, keepdim=True), news)
                columns = state["columns"].lerp_(squares.mean(dim=0, keepdim=True), news)
                update = (gradient * (rows / rows.mean(dim=0)).rsqrt()).mul_(columns.rsqrt())
            weight.addcmul_(
                update, -rate * _rms(weight).clamp(min=1e-3) / _rms(update).clamp(min=1)
            )


def _rms(values: Tensor) -> Tensor:
    return values.norm() / values.numel() ** 0.5
