"""Timing updates on random frames, beside the same device's rate of matrix products."""

import sys
from collections.abc import Callable
from typing import Any

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from rl_cluster.benchmarking.synthetic import SyntheticReplay
from rl_cluster.benchmarking.timing import seconds_each
from rl_cluster.placement.flags import Placement
from rl_learner import Learner
from rl_learner.learner import Trained
from rl_repr.compute.acceleration import LearnerConfig
from rl_repr.compute.hardware import use_tf32
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec

_STORED_STEPS = 4096


def measure(
    config: RunConfig, spec: EnvSpec, placement: Placement, seconds: float
) -> dict[str, Any]:
    """Time `Learner.train`, so that sampling, transfers and publishing the weights count too."""
    capacity = max(_STORED_STEPS, config.round_size, 2 * config.envs * config.clip_spec.steps)
    config = config.agent.steady_state(config)
    config = config.with_settings("replay", capacity=capacity, warmup_steps=1)
    in_a_round = max(config.updates_by(config.warmup_steps + config.round_size), 1)
    rounds = 1 + in_a_round % 2  # an agent may do more at every other update
    updates = rounds * in_a_round

    def trainer(config: RunConfig) -> tuple[Learner, Callable[[], list[Trained]]]:
        store = SyntheticReplay(config, spec)
        device, threads = placement.device, placement.threads
        learner = Learner(config, spec, lambda: store.replay, device=device, threads=threads)
        return learner, lambda: [learner.train(store.steps, in_a_round)[1] for _ in range(rounds)]

    learner, train = trainer(config)
    notices = [notice for report in train() for notice in report.notices]  # this one compiles
    each = seconds_each(train, seconds)
    hardware = learner.hardware()
    device = torch.device(hardware["device"])
    peak_bytes, matmul = _peak_bytes(device), _matmul_rate(device, seconds / 10)
    eager = LearnerConfig(compile=False, cuda_graph=False)
    flop = _count_flop(trainer(config.model_copy(update={"learner": eager}))[1])
    return hardware | {
        "batch_size": config.agent.batch_size,
        "updates_per_second": updates / each,
        "update_ms": 1e3 * each / updates,
        "update_gflop": flop / updates / 1e9,
        "matmul_gflop_per_second": matmul / 1e9,
        "share_of_matmul": flop / each / matmul,
        "peak_bytes": peak_bytes,
        "notices": notices,
    }


def _count_flop(work: Callable[[], object]) -> int:
    """Count the operations of convolutions and matrix products, forward and backward."""
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def _matmul_rate(device: torch.device, seconds: float) -> float:
    """Return the operations a second of an fp32 matrix product, as the best of five tries."""
    use_tf32("fp32", device)
    side = 8192 if device.type == "cuda" else 2048
    a, b, product = torch.rand(3, side, side, device=device)

    def multiply() -> float:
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
