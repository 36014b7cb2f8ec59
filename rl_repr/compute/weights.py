"""A network's weights as plain arrays, which other processes can read from shared memory."""

import numpy as np
import torch
from torch import nn


def snapshot(module: nn.Module) -> dict[str, np.ndarray]:
    """Return a copy of the module's state, which later updates do not change."""
    return {name: to_array(tensor) for name, tensor in module.state_dict().items()}


def views(module: nn.Module) -> dict[str, np.ndarray]:
    """Return the state itself of a module on a CPU."""
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
