"""A runtime decides where a worker's calls execute: in this process, or in a Ray actor."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from rl_cluster.runtimes.base import Runtime

if TYPE_CHECKING:
    from rl_cluster.placement.plan import Plan


def open_runtime(
    plan: "Plan", say: Callable[[str], None] = print
) -> AbstractContextManager[Runtime]:
    """Open the plan's runtime, whose workers end with the block. `say` reports any wait."""
    # Imported late, since an inline run must not need Ray, nor a replay shard's actor torch.
    if plan.placement.inline:
        from rl_cluster.runtimes.inline import inline_runtime

        return inline_runtime(plan.placement.patience)
    from rl_cluster.runtimes.ray_runtime import ray_runtime

    return ray_runtime(plan, say)
