"""A runtime decides where a worker's calls execute: here, in a child process, or in a Ray actor."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from rl_cluster.runtimes.base import Runtime

if TYPE_CHECKING:
    from rl_cluster.placement.plan import Plan


def head_start(flags: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Get a local run's workers ready, if these placement flags ask for one and it saves time."""
    if flags["inline"] or flags["address"] or sys.platform != "linux" or "torch" in sys.modules:
        return nullcontext()
    from rl_cluster.runtimes.local import early_fork_server

    return early_fork_server()


def open_runtime(
    plan: "Plan", say: Callable[[str], None] = print
) -> AbstractContextManager[Runtime]:
    """Open the plan's runtime, whose workers end with the block. `say` reports any wait."""
    # Imported late, since a local run must not need Ray, nor a replay shard's actor torch.
    if plan.placement.runtime == "inline":
        from rl_cluster.runtimes.inline import inline_runtime

        return inline_runtime(plan.placement.patience)
    if plan.placement.runtime == "local":
        from rl_cluster.runtimes.local import local_runtime

        return local_runtime(plan.placement.patience)
    from rl_cluster.runtimes.ray_runtime import ray_runtime

    return ray_runtime(plan, say)
