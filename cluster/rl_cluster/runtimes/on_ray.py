"""Every role a Ray actor. Results stay in the object store until somebody needs them."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import ray

from rl_cluster.placement import Plan
from rl_cluster.runtimes.base import Runtime
from rl_cluster.runtimes.ray_connection import existing_ray, private_ray
from rl_cluster.runtimes.ray_worker import RayWorker
from rl_repr.envs import rendering
from rl_repr.errors import ConfigError

# Shards mostly wait, and the evaluator plays while the collectors rest.
_CPUS: dict[str, float] = {"learner": 1, "collector": 0.5, "shard": 0, "evaluator": 0}


@dataclass(frozen=True)
class _RayRuntime:
    learner_gpus: int
    runtime_env: dict[str, Any]
    patience: float
    workers: dict[str, RayWorker] = field(default_factory=dict)  # the newest of each name

    def spawn(self, name: str, kind: type, *args: Any, **kwargs: Any) -> RayWorker:
        role = name.partition(" ")[0]
        gpus = self.learner_gpus if role == "learner" else 0
        options = {"num_cpus": _CPUS[role], "num_gpus": gpus, "runtime_env": self.runtime_env}
        self.workers[name] = RayWorker(name, self.patience, options, kind, args, kwargs)
        return self.workers[name]

    def close(self) -> None:
        for worker in self.workers.values():
            worker.kill()


@contextmanager
def ray_runtime(plan: Plan) -> Iterator[Runtime]:
    """A private local Ray, or the cluster at the plan's address."""
    address, device = plan.placement.address, plan.placement.device
    cpus = _CPUS["learner"] + _CPUS["collector"] * len(plan.collector_groups)
    with ExitStack() as cleanup:
        cleanup.enter_context(existing_ray(address) if address else private_ray(math.ceil(cpus)))
        total = ray.cluster_resources()
        gpus = int(device == "cuda" or (device == "auto" and total.get("GPU", 0) > 0))
        if address:
            _check_resources(plan, cpus=cpus, gpus=gpus, total=total)
        # A private Ray's workers inherit these, but a cluster's do not.
        chosen = {name: os.environ[name] for name in rendering.VARIABLES if name in os.environ}
        runtime_env = {"env_vars": chosen} if address and chosen else {}
        yield cleanup.enter_context(
            closing(_RayRuntime(gpus, runtime_env, plan.placement.patience))
        )


def _check_resources(plan: Plan, *, cpus: float, gpus: int, total: dict[str, float]) -> None:
    """Ray would wait for ever, and in silence."""
    free = ray.available_resources()
    free_cpus, free_gpus = free.get("CPU", 0), free.get("GPU", 0)
    fixes = []
    if cpus > free_cpus:
        most = int((free_cpus - _CPUS["learner"]) / _CPUS["collector"])
        fixes.append(f"lower --collectors to {most}" if most > 0 else "free or add CPUs")
    if gpus > free_gpus:
        fixes.append("use --device cpu")
    if fixes:
        raise ConfigError(
            f"This run needs {cpus:g} CPUs and {gpus} GPU(s): {_CPUS['learner']:g} CPU for the "
            f"learner, {_CPUS['collector']:g} for each of {len(plan.collector_groups)} "
            f"collector(s) and none for {len(plan.shard_envs)} replay shard(s). The cluster has "
            f"{free_cpus:g} of {total.get('CPU', 0):g} CPUs and {free_gpus:g} of "
            f"{total.get('GPU', 0):g} GPU(s) free. To fit, {' and '.join(fixes)}."
        )
    plan.check_memory(total["memory"], "the cluster")
