"""The runtime in which every worker process is a Ray actor. Results stay in Ray until needed."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from rl_cluster.placement.flags import OWN_RAY
from rl_cluster.placement.nodes import wait_for_nodes
from rl_cluster.placement.plan import Plan
from rl_cluster.placement.reservation import Reservation, reserved
from rl_cluster.runtimes.base import Runtime
from rl_cluster.runtimes.ray_connection import existing_ray, private_ray
from rl_cluster.runtimes.ray_process import RayProcess
from rl_cluster.runtimes.remote import RemoteRuntime, RemoteWorker
from rl_repr.compute.devices import gpu_count
from rl_repr.envs import rendering


class _RayRuntime(RemoteRuntime):
    def __init__(self, room: Reservation, patience: float) -> None:
        super().__init__(self._start_actor)
        self._room, self._patience = room, patience

    def spawn(
        self,
        name: str,
        kind: Callable[..., Any],
        *args: Any,
        beside_learner: bool = False,
        **kwargs: Any,
    ) -> RemoteWorker:
        if name.startswith("learner"):
            kwargs["device"] = self._room.device  # now that Ray has been asked for it
        if name.startswith("shard") and self._room.bundles[name]:  # it needs another node's memory
            beside_learner = False
        return super().spawn(name, kind, *args, beside_learner=beside_learner, **kwargs)

    def _start_actor(self, name: str) -> RayProcess:
        variables = {key: os.environ[key] for key in rendering.VARIABLES if key in os.environ}
        variables |= self._room.gpu_variables(name)
        runtime_env = {"runtime_env": {"env_vars": variables} if variables else {}}
        return RayProcess(name, self._patience, self._room.options(name) | runtime_env)


@contextmanager
def ray_runtime(plan: Plan, say: Callable[[str], None]) -> Iterator[Runtime]:
    """Reserve room on the cluster at the plan's address, or on a private Ray."""
    placement = plan.placement
    with ExitStack() as cleanup:
        if placement.address == OWN_RAY:
            cleanup.enter_context(private_ray(math.ceil(plan.cpus), gpu_count(placement.device)))
        else:
            cleanup.enter_context(existing_ray(str(placement.address), plan.user_modules))
        wait_for_nodes(placement, say)
        room = cleanup.enter_context(reserved(plan, say))
        yield cleanup.enter_context(closing(_RayRuntime(room, placement.patience)))
