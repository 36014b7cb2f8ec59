"""Every role a Ray actor. Results stay in the object store until somebody needs them."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray

from rl_cluster.placement import COLLECTOR_CPUS, LEARNER_CPUS, Plan
from rl_cluster.runtimes.base import Runtime
from rl_cluster.runtimes.census import await_nodes
from rl_cluster.runtimes.ray_connection import existing_ray, private_ray
from rl_cluster.runtimes.ray_worker import RayWorker
from rl_cluster.runtimes.reservation import reserved
from rl_repr.envs import rendering


@dataclass(frozen=True)
class _RayRuntime:
    options: Callable[[str], dict[str, Any]]  # Ray's, for the worker of that name
    runtime_env: dict[str, Any]
    patience: float
    workers: dict[str, RayWorker] = field(default_factory=dict)  # the newest of each name

    def spawn(self, name: str, kind: type, *args: Any, **kwargs: Any) -> RayWorker:
        options = self.options(name) | {"runtime_env": self.runtime_env}
        self.workers[name] = RayWorker(name, self.patience, options, kind, args, kwargs)
        return self.workers[name]

    def close(self) -> None:
        for worker in self.workers.values():
            worker.kill()


@contextmanager
def ray_runtime(plan: Plan, say: Callable[[str], None]) -> Iterator[Runtime]:
    """A private local Ray, or the cluster at the plan's address."""
    placement, runtime_env = plan.placement, {}
    with ExitStack() as cleanup:
        if placement.address is None:
            cleanup.enter_context(private_ray(math.ceil(plan.cpus)))
            has_gpu = placement.device != "cpu" and ray.cluster_resources().get("GPU", 0) > 0
            options: Callable[[str], dict[str, Any]] = partial(_local_options, gpus=int(has_gpu))
        else:
            cleanup.enter_context(existing_ray(placement.address, plan.user_modules))
            await_nodes(placement, say)
            options = cleanup.enter_context(reserved(plan, say)).options
            # A private Ray's workers inherit these, but a cluster's do not.
            chosen = {name: os.environ[name] for name in rendering.VARIABLES if name in os.environ}
            runtime_env = {"env_vars": chosen} if chosen else {}
        yield cleanup.enter_context(closing(_RayRuntime(options, runtime_env, placement.patience)))


def _local_options(name: str, *, gpus: int) -> dict[str, Any]:
    if name == "learner":
        return {"num_cpus": LEARNER_CPUS, "num_gpus": gpus}
    return {"num_cpus": COLLECTOR_CPUS if name.startswith("collector") else 0}
