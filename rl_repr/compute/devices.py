"""Choosing the learner's device, and saying why a card that is there cannot be used."""

import os
import re
import shutil
import warnings
from typing import Literal

import torch

from rl_repr.compute.choices import Device
from rl_repr.errors import ConfigError

Chosen = Literal["cpu", "cuda", "mps"]

_FIRST_DRIVER = {12: 525, 13: 580}  # for each major version of CUDA
_NO_CARD = ("Found no NVIDIA driver", "No CUDA GPUs", "No HIP GPUs")  # as torch words its errors


def choose_device(request: Device) -> tuple[Chosen, str | None]:
    """Return the device, and a warning if `auto` had to skip a GPU that it cannot use.

    `auto` never takes Apple's GPU, on which nothing here has been run.
    """
    if request == "cpu":
        return "cpu", None
    if (fault := gpu_fault(request)) is None:
        return "mps" if request == "mps" else "cuda", None
    if request != "auto":
        raise refusal(request, fault)
    return "cpu", falling_back(fault) if fault else None


def pick_device(request: Device) -> torch.device:
    return torch.device(choose_device(request)[0])


def gpu_count(device: Device) -> int:
    """Count the GPUs that runs may be given: the first visible ones, as far as they are usable."""
    if device != "cuda":
        return int(device == "mps")
    cards = torch.cuda.device_count()
    return next((index for index in range(cards) if _card_fault(index)), cards)


def gpu_ids(device: Device) -> list[str]:
    """Name each of those as CUDA_VISIBLE_DEVICES would, to a child of this process."""
    count = gpu_count(device) if device == "cuda" else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = visible.split(",") if visible else map(str, range(count))
    return [one.strip() for one in ids][:count]


def gpu_fault(request: Device) -> str | None:
    """Return None if torch can use such a GPU, "" if there is none, and otherwise the problem."""
    if request == "mps":
        return None if torch.backends.mps.is_available() else ""
    with warnings.catch_warnings(action="ignore"):  # Our messages say more than torch's.
        return _card_fault(0) if torch.cuda.is_available() else _driver_fault()


def refusal(request: Device, fault: str) -> ConfigError:
    needs = "a Mac with Apple silicon" if request == "mps" else "a GPU and torch's build for it"
    cause = fault or f"torch {torch.__version__} sees no GPU here. That needs {needs}."
    return ConfigError(f"--device {request} cannot be used: {cause} Or use --device cpu.")


def falling_back(fault: str) -> str:
    return f"The learner trains on the CPU, because {fault}"


def _driver_fault() -> str:
    version = torch.__version__
    if not (torch.version.cuda or torch.version.hip):
        if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            return ""
        return (
            f"torch {version} is built without CUDA, though NVIDIA's driver is here. With driver "
            f"{_FIRST_DRIVER[13]} or newer, {_install('cu130')}; with an older one, take cu126."
        )
    try:
        torch.cuda.init()  # `is_available` gives its reason only once in a process
    except RuntimeError as error:
        text = str(error).strip().partition("\n")[0]
    else:
        return ""
    if any(words in text for words in _NO_CARD):
        return ""
    if not (torch.version.cuda and (old := re.search(r"too old \(found version (\d+)", text))):
        return f"torch {version} cannot start the GPU: {text.rstrip('.')}."
    major, minor = int(old[1]) // 1000, int(old[1]) % 1000 // 10
    first = _FIRST_DRIVER.get(int(torch.version.cuda.partition(".")[0]))
    update = f"Update the driver to {first} or newer" if first else "Update the driver"
    other = f", or for a card before Blackwell {_install('cu126')}" if major == 12 else ""
    return (
        f"NVIDIA's driver is too old: it supports CUDA {major}.{minor}, and torch {version} is "
        f"built for CUDA {torch.version.cuda}. {update}{other}."
    )


def _card_fault(index: int) -> str | None:
    """Return why torch has no kernels for this GPU, or None if it has.

    Machine code runs on later GPUs of the same major version, and PTX on any later GPU.
    """
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # ROCm numbers its architectures differently.
        return None
    card = torch.cuda.get_device_capability(index)
    codes = [(kind, (int(major), int(minor))) for kind, major, minor in built]
    if any(code <= card and (kind == "compute" or code[0] == card[0]) for kind, code in codes):
        return None
    fix = f"For one that has, {_install('cu126' if card < (10, 0) else 'cu130')}."
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)}, "
        f"whose compute capability is {card[0]}.{card[1]}. "
        + (fix if card >= (5, 0) else "No build of it has.")
    )


def _install(build: str) -> str:
    """Give the pip command. The version names the build, or pip would keep the installed one."""
    version = torch.__version__.partition("+")[0]
    index = f"https://download.pytorch.org/whl/{build}"
    return f"run `pip install torch=={version}+{build} --index-url {index}`"
