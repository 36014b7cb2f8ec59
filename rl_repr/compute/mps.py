"""Workarounds for Apple's GPU (the `mps` device).

It has no float64. Its convolutions and batch norm have given wrong numbers, without an error, for
tensors that are not contiguous (pytorch/pytorch#192212 and #175189), and ours are channels-last.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

Module = TypeVar("Module", bound=nn.Module)


def is_mps(device: torch.device) -> bool:
    return device.type == "mps"


def to_device(module: Module, device: torch.device) -> Module:
    """Like `module.to(device)`, but with a dtype and memory format that the device supports."""
    if is_mps(device):
        module.float().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return module.to(device)


class ContiguousOperands(TorchFunctionMode):
    """Gives convolutions and batch norm contiguous tensors, in a user's networks too."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (F.conv2d, F.conv_transpose2d, F.batch_norm):
            args, kwargs = tree_map_only(Tensor, Tensor.contiguous, (args, kwargs))
        return func(*args, **(kwargs or {}))
