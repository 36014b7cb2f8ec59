"""Linear layers that multiply in the way that is fastest on this CPU. Only the rounding differs.

The choice follows from the CPU's kind and the shapes, never from a timing, so runs repeat.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# torch multiplies with MKL, which reaches under half of oneDNN's rate on AMD's CPUs with AVX-512.
ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
)
_LEAST_PRODUCTS = 2**20  # with fewer, the longer call costs more than it saves


class Linear(nn.Linear):
    def forward(self, features: Tensor) -> Tensor:
        return linear(features, self.weight, self.bias)


def linear(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear`."""
    plain = not features.is_cpu or features.ndim != 2 or torch.compiler.is_compiling()
    if plain or torch.is_autocast_enabled("cpu") or features.dtype != torch.float32:
        return F.linear(features, weight, bias)
    if ONEDNN_IS_FASTER and len(features) * weight.numel() > _LEAST_PRODUCTS:
        return onednn_product(features, weight) + bias
    if 8 < len(features) <= 32 and len(weight) >= 512:  # MKL is then three times as fast
        return torch.addmm(bias[:, None], weight, features.T).T.contiguous()
    return F.linear(features, weight, bias)


def onednn_product(a: Tensor, b: Tensor) -> Tensor:
    """Multiply [m, k] by the transpose of [n, k]."""
    return _Product.apply(a, b)  # type: ignore[no-untyped-call]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        if not (b.is_contiguous() or b.T.is_contiguous()):  # oneDNN would take a slow kernel
            b = b.contiguous()
        # oneDNN repacks its second factor, so that should be the smaller one.
        swap = 8 < len(a) < len(b) and a.is_contiguous() and b.is_contiguous()
        factors = (b, a) if swap else (a, b)
        product = torch.ops.mkldnn._linear_pointwise(*factors, None, "none", [], "")
        return product.T.contiguous() if swap else product

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (a, b), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            onednn_product(gradient, b.T) if wanted[0] else None,
            onednn_product(gradient.T, a.T) if wanted[1] else None,
        )
