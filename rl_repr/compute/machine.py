"""The cores and memory that this process may use, which a container or a scheduler may limit."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_ROOT = Path("/")


def usable_cores() -> int:
    """Count the physical cores, or fewer under an affinity mask or a cgroup's quota.

    A quota is rounded down, since threads that overdraw it are all paused.
    """
    limits = [psutil.cpu_count(logical=False) or 1]
    if psutil.LINUX:
        limits.append(len(psutil.Process().cpu_affinity()))
    for group in _cgroups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2 and v1
            with suppress(OSError, ValueError):  # no file, or "max"
                quota, period = map(int, " ".join((group / f).read_text() for f in files).split())
                if quota > 0:  # v1 writes -1 for none
                    limits.append(max(quota // period, 1))
    return min(limits)


def memory_limit() -> int:
    """Return the machine's memory in bytes, or a cgroup's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    for group in _cgroups("memory"):
        for file in ("memory.max", "memory.limit_in_bytes"):  # v2 and v1
            with suppress(OSError, ValueError):  # no file, or "max"
                limits.append(int((group / file).read_text()))
    return min(limits)


def keep_freed_memory(*, largest: int = 256 * 2**20, total: int = 2**31 - 1) -> None:
    """Make glibc keep freed memory, so that each batch's buffers cause no new page faults.

    Args:
        largest: The largest buffer to keep, in bytes.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, min(largest, 32 * 2**20))  # an older glibc refuses more
        libc.mallopt(mmap_threshold, largest)
        libc.mallopt(trim_threshold, total)


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the possible directories of this process's cgroup and its parents, which all apply."""
    membership = _ROOT / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            # v2 names no controller. v1 mounts several together, and links each name to them.
            for mount in {controllers, controllers and controller}:
                yield from (_ROOT / "sys/fs/cgroup" / mount / one for one in (own, *own.parents))
