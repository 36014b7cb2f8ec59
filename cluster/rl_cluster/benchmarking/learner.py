"""Timing updates on random frames, beside the same device's rate of matrix products."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from rl_cluster.benchmarking.synthetic import SyntheticTraining
from rl_cluster.benchmarking.timing import seconds_each
from rl_cluster.placement.flags import Placement
from rl_repr.compute.acceleration import LearnerConfig
from rl_repr.compute.hardware import use_tf32
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.networks.linear import ONEDNN_IS_FASTER, onednn_product


def measure(
    config: RunConfig, spec: EnvSpec, placement: Placement, seconds: float
) -> dict[str, Any]:
    """Time `Learner.train`, so that sampling, transfers and publishing the weights count too."""
    where = placement.device, placement.threads
    training = SyntheticTraining(config, spec, *where)
    notices = [notice for one in training.train() for notice in one.notices]  # this one compiles
    each, updates = seconds_each(training.train, seconds), training.updates
    phases = {}
    for phase in config.interruptions:
        training.pretrain(phase)
        phases[phase] = 1e3 * seconds_each(partial(training.pretrain, phase), seconds)
    hardware = training.learner.hardware()
    device = torch.device(hardware["device"])
    peak_bytes, matmul = _peak_bytes(device), _matmul_rate(device, seconds / 10)
    eager = LearnerConfig(compile=False, cuda_graph=False)
    config = config.model_copy(update={"learner": eager})
    flop = _count_flop(SyntheticTraining(config, spec, *where).train)
    return hardware | {
        "batch_size": config.agent.batch_size,
        "updates_per_second": updates / each,
        "update_ms": 1e3 * each / updates,
        "phase_update_ms": phases,
        "update_gflop": flop / updates / 1e9,
        "matmul_gflop_per_second": matmul / 1e9,
        "share_of_matmul": flop / each / matmul,
        "peak_bytes": peak_bytes,
        "notices": notices,
    }


def _count_flop(work: Callable[[], object]) -> int:
    """Count the operations of convolutions and matrix products, forward and backward."""
    onednn = {torch.ops.mkldnn._linear_pointwise: _product_flop} if ONEDNN_IS_FASTER else None
    with FlopCounterMode(display=False, custom_mapping=onednn) as counter:
        work()
    return counter.get_total_flops()


def _product_flop(a: torch.Size, b: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * a.numel() * b[0]


def _matmul_rate(device: torch.device, seconds: float) -> float:
    """Return the operations a second of an fp32 matrix product, as the best of five tries."""
    use_tf32("fp32", device)
    side = 8192 if device.type == "cuda" else 2048
    a, b, product = torch.rand(3, side, side, device=device)

    def multiply() -> float:
        if ONEDNN_IS_FASTER and device.type == "cpu":
            return onednn_product(a, b)[0, 0].item()
        return torch.mm(a, b, out=product)[0, 0].item()  # reading it waits for a GPU

    return 2 * side**3 / min(seconds_each(multiply, seconds / 5) for _ in range(5))


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved()
    if device.type == "mps":
        return torch.mps.driver_allocated_memory()
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
