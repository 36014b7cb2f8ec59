"""How torch computes on this hardware: its threads, precision and kernels."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from rl_repr.compute import mps
from rl_repr.compute.choices import Precision
from rl_repr.compute.machine import usable_cores
from rl_repr.errors import ConfigError

# Batches of 32 to 512 small images gain little from more.
_MOST_DEFAULT_THREADS = 8


def default_threads() -> int:
    """Return the number of threads that the learner uses unless it is told otherwise."""
    return min(usable_cores(), _MOST_DEFAULT_THREADS)


def use_threads(count: int) -> None:
    """Set torch's thread count. Inline workers share a process, so each sets it on every call."""
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


def has_bf16(device: torch.device) -> bool:
    """Return whether bf16 is native here. Emulated bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def wants_bf16(request: Precision, device: torch.device) -> bool:
    """Resolve the `precision` setting on this hardware."""
    if request == "bf16" and not has_bf16(device):
        raise ConfigError(
            f"precision=bf16 needs native bf16, which this {device.type} device lacks. "
            "Use precision=auto or precision=fp32."
        )
    return request == "bf16" or (request == "auto" and device.type == "cpu" and has_bf16(device))


def use_tf32(request: Precision, device: torch.device) -> bool:
    """Turn TF32 on if `precision` is tf32 or auto and the GPU has it. Return whether it is on."""
    if device.type != "cuda":
        return False
    wanted = request in ("auto", "tf32") and has_bf16(device)  # both came with Ampere
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = wanted
    return wanted


@contextmanager
def gpu_kernels(device: torch.device, *, deterministic: bool) -> Iterator[None]:
    """Select either the fastest GPU kernels or deterministic ones.

    These switches apply to the whole process, so they are restored afterwards.
    """
    if not (device.type == "cuda" or mps.is_mps(device)):
        yield
        return
    benchmark, mode = torch.backends.cudnn.benchmark, torch.get_deterministic_debug_mode()
    torch.backends.cudnn.benchmark = not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # read at the first product
        torch.use_deterministic_algorithms(True)  # cuDNN's choices and the compiler's follow it
    try:
        with mps.ContiguousOperands() if mps.is_mps(device) else nullcontext():
            yield
    except RuntimeError as error:
        kernel, refused, _ = str(error).partition(" does not have a deterministic implementation")
        if not (deterministic and refused):
            raise
        raise ConfigError(
            f"learner.deterministic is on, but torch's {kernel} cannot repeat exactly. "
            "Use another operation, or set learner.deterministic=false."
        ) from error
    finally:
        torch.backends.cudnn.benchmark = benchmark
        if deterministic:
            torch.use_deterministic_algorithms(mode > 0, warn_only=mode == 1)
