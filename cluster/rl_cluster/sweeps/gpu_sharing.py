"""Choosing how many of a sweep's runs share a GPU, from the memory that trial updates take."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import torch

from rl_cluster.benchmarking.synthetic import SyntheticTraining
from rl_cluster.faults.errors import Fault
from rl_cluster.faults.supervision import cause
from rl_cluster.monitoring.display import Display
from rl_cluster.placement.plan import Plan
from rl_cluster.runtimes import open_runtime
from rl_repr.compute.choices import Device
from rl_repr.compute.devices import gpu_count
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec

# torch does not count a process's CUDA context and libraries, or a renderer on the same card.
_UNCOUNTED_BYTES = 10**9
# For what the trial leaves out, such as pretraining, and for fragmentation.
_MARGIN = 1.25
# Processes take turns on a GPU, so more of them would only wait for each other.
_MOST_RUNS = 8


class Planned(NamedTuple):
    config: RunConfig
    spec: EnvSpec
    plan: Plan


class Trial:
    """Runs where a learner would, and notes the free memory of the fullest GPU that it sees."""

    def __init__(self, *, device: Device) -> None:
        self._device = device
        self._free = min(torch.cuda.mem_get_info(card)[0] for card in range(gpu_count("cuda")))

    def memory(self, config: RunConfig, spec: EnvSpec) -> tuple[int, int]:
        """The most bytes that some updates hold at once, and the bytes that were free before."""
        training = SyntheticTraining(config, spec, self._device, threads=1)
        training.train()
        for phase in config.interruptions:
            training.pretrain(phase)
        return torch.cuda.max_memory_reserved(), self._free


def runs_per_gpu(runs: Mapping[str, Planned], wait: float, display: Display) -> int:
    """Try each method on its largest task of each kind, and fit the hungriest onto a GPU.

    Args:
        runs: By their names, which start with their method's directory.
        wait: How long a trial may wait for room on a cluster.
    """
    if any(run.config.data for run in runs.values()):
        return 1  # a trial makes the updates of RL, which say nothing of pretraining's
    by_size = sorted(runs, key=lambda name: (runs[name].spec.frame_bytes, runs[name].spec.actions))
    largest = {
        (name.partition("/")[0], runs[name].config.env.family, runs[name].spec.continuous): name
        for name in by_size
    }
    fitting = _MOST_RUNS
    for name in largest.values():
        display.say(f"Measuring the GPU memory of {name}.")
        try:
            peak, free = _measure(runs[name], wait, display)
        except Fault as fault:  # if the run fails too, that stops no other
            display.warn(f"Its trial failed, so no runs share a GPU. {cause(fault.error)}")
            return 1
        fitting = min(fitting, max(int(free // (_MARGIN * peak + _UNCOUNTED_BYTES)), 1))
    display.say(f"Each GPU has room for {fitting} run(s). --runs-per-gpu overrides that.")
    return fitting


def _measure(run: Planned, wait: float, display: Display) -> tuple[int, int]:
    placement = run.plan.placement.model_copy(update={"wait": wait})
    with open_runtime(replace(run.plan, placement=placement), display.say) as runtime:
        trial = runtime.spawn("learner", Trial, device=placement.device)
        trial.process().result()
        return trial.call("memory", run.config, run.spec).result()
