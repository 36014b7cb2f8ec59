"""Versioned weights as plain arrays, which cross Ray's object store without a copy."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn


@dataclass(frozen=True)
class Weights:
    """A policy's state after `version` rounds of updates."""

    version: int
    arrays: dict[str, np.ndarray]


def snapshot(module: nn.Module) -> dict[str, np.ndarray]:
    """A copy of the module's state that later updates leave alone."""
    return {name: to_array(tensor) for name, tensor in module.state_dict().items()}


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()


def sha256(arrays: Mapping[str, np.ndarray]) -> str:
    """A digest of names, shapes and values."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
