"""A runtime decides where a call executes, and nothing else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rl_cluster.placement.plan import Plan
from rl_cluster.runtimes.base import Runtime
from rl_cluster.runtimes.inline import inline_runtime


@contextmanager
def open_runtime(plan: Plan, say: Callable[[str], None] = print) -> Iterator[Runtime]:
    """The plan's runtime. Its workers end with the block. `say` hears of any wait."""
    if plan.placement.inline:
        with inline_runtime(plan.placement.patience) as runtime:
            yield runtime
    else:
        # Imported here so that inline runs work where Ray is not installed.
        from rl_cluster.runtimes.on_ray import ray_runtime

        with ray_runtime(plan, say) as runtime:
            yield runtime
