"""The runtime in which every worker is a Ray actor. Results stay in Ray until they are needed."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rl_cluster.placement.nodes import wait_for_nodes
from rl_cluster.placement.plan import COLLECTOR_CPUS, LEARNER_CPUS, Plan
from rl_cluster.placement.reservation import reserved
from rl_cluster.runtimes.base import Runtime
from rl_cluster.runtimes.ray_connection import existing_ray, private_ray
from rl_cluster.runtimes.ray_worker import RayWorker
from rl_repr.compute.choices import Device
from rl_repr.envs import rendering


@dataclass(frozen=True)
class _RayRuntime:
    options: Callable[[str], dict[str, Any]]  # Ray's options, by the worker's name
    variables: Callable[[str], dict[str, str]]  # environment variables, likewise
    device: Device  # the learner's, now that Ray has been asked for it
    patience: float
    workers: dict[str, RayWorker] = field(default_factory=dict)  # the newest of each name

    def spawn(self, name: str, kind: Callable[..., Any], *args: Any, **kwargs: Any) -> RayWorker:
        variables = self.variables(name)
        options = self.options(name) | {"runtime_env": {"env_vars": variables} if variables else {}}
        if name == "learner":
            kwargs["device"] = self.device
        self.workers[name] = RayWorker(name, self.patience, options, kind, args, kwargs)
        return self.workers[name]

    def close(self) -> None:
        for worker in self.workers.values():
            worker.kill()


@contextmanager
def ray_runtime(plan: Plan, say: Callable[[str], None]) -> Iterator[Runtime]:
    """Start a private Ray on this machine, or reserve room on the cluster at the plan's address."""
    placement = plan.placement
    with ExitStack() as cleanup:
        if placement.address is None:
            gpus = int(placement.device != "cpu")
            cleanup.enter_context(private_ray(math.ceil(plan.cpus), gpus))
            options = partial(_local_options, gpus=gpus)
            runtime = _RayRuntime(options, lambda _: {}, placement.device, placement.patience)
        else:
            cleanup.enter_context(existing_ray(placement.address, plan.user_modules))
            wait_for_nodes(placement, say)
            room = cleanup.enter_context(reserved(plan, say))
            # A private Ray's workers inherit these, but a cluster's do not.
            chosen = {name: os.environ[name] for name in rendering.VARIABLES if name in os.environ}
            runtime = _RayRuntime(
                room.options,
                lambda name: chosen | room.gpu_variables(name),
                room.device,
                placement.patience,
            )
        yield cleanup.enter_context(closing(runtime))


def _local_options(name: str, *, gpus: int) -> dict[str, Any]:
    if name == "learner":
        return {"num_cpus": LEARNER_CPUS, "num_gpus": gpus}
    return {"num_cpus": COLLECTOR_CPUS if name.startswith("collector") else 0}
