"""How torch computes on this hardware: its threads, allocator, precision and kernels."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal

import torch

from rl_repr.compute import mps
from rl_repr.compute.machine import usable_cores
from rl_repr.errors import ConfigError

Precision = Literal["auto", "fp32", "tf32", "bf16"]

# Batches of 32 to 512 small images gain little from more.
_MOST_DEFAULT_THREADS = 8


def default_threads() -> int:
    """The learner's thread count."""
    return min(usable_cores(), _MOST_DEFAULT_THREADS)


def use_threads(count: int) -> None:
    """Set torch's thread count. Inline roles share a process, so each call starts with this."""
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


def keep_freed_memory(*, largest: int = 32 * 2**20, total: int = 2**30) -> None:
    """Stop glibc from returning every batch's buffers to the system, to fault them in again.

    Args:
        largest: The bytes of one buffer that is kept. The default is the most that glibc allows.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, largest)
        libc.mallopt(trim_threshold, total)


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is native here. Emulated, it is several times slower than fp32."""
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
    """Let a GPU round the inputs of fp32 products to TF32 if it can, under tf32 or auto."""
    if device.type != "cuda":
        return False
    wanted = request in ("auto", "tf32") and has_bf16(device)  # both came with Ampere
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = wanted
    return wanted


@contextmanager
def gpu_kernels(device: torch.device, *, deterministic: bool) -> Iterator[None]:
    """Have a GPU use the kernels that are fastest when timed, or else those that repeat exactly.

    torch's switches are the whole process's, so they are put back afterwards.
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
