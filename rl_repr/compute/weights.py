"""A network's weights as plain arrays, which cross Ray's object store without a copy."""

import numpy as np
import torch
from torch import nn


def snapshot(module: nn.Module) -> dict[str, np.ndarray]:
    """Return a copy of the module's state, which later updates do not change."""
    return {name: to_array(tensor) for name, tensor in module.state_dict().items()}


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
