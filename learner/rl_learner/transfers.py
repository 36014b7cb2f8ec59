"""Copies batches to the learner's device, and weights back from it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from rl_repr.compute.weights import snapshot


class Transfers:
    """Makes ordinary copies, each of which waits for the device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def upload(self, array: np.ndarray) -> Tensor:
        # CUDA stages the bytes before it returns. MPS would read them after the array has gone.
        return torch.from_numpy(array).to(self._device, non_blocking=self._device.type == "cuda")

    def download(self, module: nn.Module) -> Callable[[], dict[str, np.ndarray]]:
        """Start copying the module's state as it is now. Call the result to wait."""
        arrays = snapshot(module)
        return lambda: arrays


class OverlappedTransfers(Transfers):
    """Copies through pinned memory, which the host need not wait for."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)

    def upload(self, array: np.ndarray) -> Tensor:
        """Copy on a separate stream, so that the next batch arrives during this update."""
        computing = torch.cuda.current_stream(self._device)
        with torch.cuda.stream(self._stream):
            tensor = torch.from_numpy(array).pin_memory().to(self._device, non_blocking=True)
        computing.wait_stream(self._stream)
        tensor.record_stream(computing)  # Otherwise the next upload could reuse its memory.
        return tensor

    def download(self, module: nn.Module) -> Callable[[], dict[str, np.ndarray]]:
        """Queue the copies behind the updates, so that one wait covers all of them."""
        copies = {
            name: tensor.contiguous().to("cpu", non_blocking=True)
            for name, tensor in module.state_dict().items()
        }
        arrived = torch.cuda.current_stream(self._device).record_event()

        def wait() -> dict[str, np.ndarray]:
            arrived.synchronize()
            return {name: copy.numpy() for name, copy in copies.items()}

        return wait


def transfers_to(device: torch.device, *, overlap: bool) -> Transfers:
    return (OverlappedTransfers if overlap and device.type == "cuda" else Transfers)(device)
