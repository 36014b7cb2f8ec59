"""Reserving room for one run on a shared cluster.

Ray grants a placement group whole or not at all, so runs that wait for room hold none and cannot
deadlock. A run keeps its group through rollbacks.
"""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from rl_cluster.placement.flags import WAIT
from rl_cluster.placement.nodes import (
    SECONDS_TO_ANSWER,
    Resources,
    living_nodes,
    nodes_at_most,
    unusable_gpus,
)
from rl_cluster.placement.plan import COLLECTOR_CPUS, LEARNER_CPUS, Plan
from rl_repr.compute.choices import Device
from rl_repr.errors import ConfigError

_PROMPT_SECONDS = 15  # even a busy Ray grants a group that fits within this time
_NODE = "ray.io/node-id"


@dataclass(frozen=True)
class Reservation:
    """A run's placement group.

    Attributes:
        bundles: Each worker's bundle in the group, by the worker's name. Crews take the first.
        gpu_ids: The id of the learner's GPU, by the id of its node.
    """

    group: PlacementGroup
    bundles: dict[str, int]
    gpus: float
    device: Device
    gpu_ids: dict[str, str]

    def options(self, name: str) -> dict[str, Any]:
        """Return Ray's options for that worker. The group holds its CPUs and memory."""
        role, bundle = name.partition(" ")[0], self.bundles.get(name, 0)
        strategy: Any = PlacementGroupSchedulingStrategy(self.group, bundle)
        if role == "collector":  # if its node is lost, it should crowd another rather than wait
            node = ray.util.placement_group_table(self.group)["bundles_to_node_id"][bundle]
            # Not soft: Ray would then put an actor that asks for no CPU anywhere.
            strategy = (
                NodeAffinitySchedulingStrategy(node, False) if node in living_nodes() else None
            )
        gpus = self.gpus if role == "learner" else 0
        return {"num_cpus": 0, "num_gpus": gpus, "scheduling_strategy": strategy}

    def gpu_variables(self, name: str) -> dict[str, str]:
        """Return the variables by which a worker on the learner's node renders on its GPU."""
        if not (self.gpu_ids and name.startswith(("collector", "evaluator"))):
            return {}
        node = ray.util.placement_group_table(self.group)["bundles_to_node_id"][self.bundles[name]]
        return {"CUDA_VISIBLE_DEVICES": self.gpu_ids[node]} if node in self.gpu_ids else {}


@contextmanager
def reserved(plan: Plan, say: Callable[[str], None]) -> Iterator[Reservation]:
    placement, device = plan.placement, plan.placement.device
    unusable = unusable_gpus(device, say)
    nodes = nodes_at_most(unusable)
    if device == "auto" and _total(nodes, "GPU"):
        device = "cuda"  # so that the learner fails, with the cause, if it cannot use the GPU
    wanted = device in ("cuda", "mps")
    sharing = placement.runs_per_gpu or 1
    gpus = math.floor(10_000 / sharing) / 10_000 if wanted else 0  # Ray's precision
    may_wait = bool(placement.wait) or (placement.wait is None and len(nodes) > len(living_nodes()))
    _check_room(plan, gpus, nodes, may_wait=may_wait)
    bundles, places = _lay_out(plan, gpus, nodes)
    strategy = "PACK" if plan.takes_turns else "SPREAD"

    for selectors in _preferences(plan, gpus, len(bundles), unusable):
        if group := _granted(bundles, strategy, bundle_label_selector=selectors):
            break
    if group is None and may_wait:
        say("Waiting for room on the cluster.")
        group = _granted(bundles, strategy, placement.wait or WAIT, bundle_label_selector=selectors)
    if group is None:
        raise ConfigError(
            f"The cluster found no room for this run, whose learner needs {bundles[0]['CPU']:g} "
            f"CPU(s), {gpus:g} GPU(s) and {bundles[0].get('memory', 0) / 1e9:.1f} GB on one node, "
            f"beside {len(plan.collector_groups)} collector(s). Raise --wait to queue for longer."
        )
    try:
        yield Reservation(
            group, places, gpus, device, _gpu_ids(group, gpus) if device == "cuda" else {}
        )
    finally:
        ray.util.remove_placement_group(group)


def _gpu_ids(group: PlacementGroup, gpus: float) -> dict[str, str]:
    """Ask from inside the learner's bundle, since Ray tells only a task there which GPU it has."""
    inside = PlacementGroupSchedulingStrategy(group, 0)
    ask: Any = ray.remote(num_cpus=0, num_gpus=gpus, scheduling_strategy=inside)(
        lambda: (ray.get_runtime_context().get_node_id(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    )
    with suppress(RayError):
        node, gpu_ids = ray.get(ask.remote(), timeout=SECONDS_TO_ANSWER)
        return {node: gpu_ids} if gpu_ids else {}
    return {}


def _lay_out(
    plan: Plan, gpus: float, nodes: list[Resources]
) -> tuple[list[Resources], dict[str, int]]:
    """Return the bundles, and each worker's index. The first holds the learner and some shards."""
    hosts = [node for node in nodes if node.get("GPU", 0) >= gpus]
    host = max(hosts, key=lambda node: node.get("memory", 0))
    collectors = len(plan.collector_groups)
    spare = min(host.get("CPU", 0), _total(nodes, "CPU") - collectors * COLLECTOR_CPUS)
    cpus = max(LEARNER_CPUS, min(plan.placement.threads or 0, math.floor(spare / plan.learners)))
    bundles: list[Resources] = [{"CPU": cpus, "GPU": gpus, "memory": 0}]
    places = {"learner": 0, "evaluator": 0}
    for rank in range(1, plan.learners):
        places[f"learner {rank}"] = len(bundles)
        bundles.append({"CPU": cpus, "GPU": gpus})
    room = [node.get("memory", 0) for node in (host, *(one for one in nodes if one is not host))]
    for index, size in enumerate(plan.shard_bytes):
        node = next((node for node, left in enumerate(room) if size <= left), None)
        if node is None:
            raise ConfigError(
                f"A full shard takes {size / 1e9:,.1f} GB, and the cluster's nodes have room for "
                f"only {index} of those. Raise --shards, and --envs to as many, or lower "
                f"{plan.replay_settings}."
            )
        room[node] -= size
        places[f"shard {index}"] = len(bundles) if node else 0
        if node:
            bundles.append({"memory": size})
        else:
            bundles[0]["memory"] += size
    for index in range(collectors):
        places[f"collector {index}"] = len(bundles)
        bundles.append({"CPU": COLLECTOR_CPUS})
    return [{key: n for key, n in bundle.items() if n} for bundle in bundles], places


def _preferences(
    plan: Plan, gpus: float, bundles: int, unusable: list[str]
) -> Iterator[list[dict[str, str]]]:
    """Yield the nodes that each bundle may take, from the best choice to any at all.

    A CPU learner stays with the driver, which saves its state. Collectors avoid learners' nodes.
    """
    nodes, here = living_nodes(), ray.get_runtime_context().get_node_id()
    collectors = len(plan.collector_groups)
    learner = {_NODE: f"!in({','.join(unusable)})"} if gpus and unusable else {}
    rest = [learner] * (plan.learners - 1) + [{}] * (bundles - plan.learners - collectors)
    others = [learner if gpus else {_NODE: here}, *rest]
    taken = [node for node, has in nodes.items() if has.get("GPU")] if gpus else [here]
    if 0 < len(taken) < len(nodes) and not plan.takes_turns:
        yield others + [{_NODE: f"!in({','.join(taken)})"}] * collectors
    if len(nodes) > 1 and not gpus:
        yield others + [{}] * collectors
    yield [learner, *rest] + [{}] * collectors


def _granted(
    bundles: list[Resources], strategy: str, seconds: float = 0, **options: Any
) -> PlacementGroup | None:
    """Wait that long for room, and in any case until Ray has looked for some."""
    group, granted = ray.util.placement_group(bundles, strategy, **options), False
    deadline = time.monotonic() + seconds
    try:
        while not (granted := group.wait(1)):  # briefly, so that signals are heard
            state = ray.util.placement_group_table(group)["stats"]["scheduling_state"]
            grace = 0 if state in ("NO_RESOURCES", "INFEASIBLE") else _PROMPT_SECONDS
            if time.monotonic() > deadline + grace:
                break
    finally:
        if not granted:
            ray.util.remove_placement_group(group)
    return group if granted else None


def _check_room(plan: Plan, gpus: float, nodes: list[Resources], *, may_wait: bool) -> None:
    """Refuse a run that cannot fit, for which Ray would silently wait for ever."""
    total = {name: _total(nodes, name) for name in ("CPU", "GPU", "memory")}
    free = total if may_wait else ray.available_resources()
    free_cpus, free_gpus = free.get("CPU", 0), free.get("GPU", 0)
    fixes, gpus = [], gpus * plan.learners
    if plan.cpus > free_cpus:
        most = int((free_cpus - LEARNER_CPUS * plan.learners) / COLLECTOR_CPUS)
        fixes.append(f"lower --collectors to {most}" if most > 0 else "free or add CPUs")
    if gpus > free_gpus:
        fixes.append("lower --learners" if free_gpus >= 1 else "use --device cpu")
    if fixes:
        queue = ", or queue with --wait" * (plan.cpus <= total["CPU"] and gpus <= total["GPU"])
        raise ConfigError(
            f"This run needs {plan.cpus:g} CPUs and {gpus:g} GPU(s): {LEARNER_CPUS:g} CPU for "
            f"{'the' if plan.learners == 1 else 'each'} learner, "
            f"{COLLECTOR_CPUS:g} for each of {len(plan.collector_groups)} "
            f"collector(s) and none for {len(plan.shard_envs)} replay shard(s). The cluster has "
            f"{free_cpus:g} of {total['CPU']:g} CPUs and {free_gpus:g} of "
            f"{total['GPU']:g} GPU(s) free. To fit, {' and '.join(fixes)}{queue}."
        )
    plan.check_memory(total["memory"], "the cluster")


def _total(nodes: list[Resources], name: str) -> float:
    return sum(node.get(name, 0) for node in nodes)
