"""Finding out which nodes and GPUs a cluster has now, and which its autoscaler may add."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rl_cluster.placement.flags import Placement
from rl_repr.compute.choices import Device
from rl_repr.compute.devices import falling_back, gpu_fault, refusal
from rl_repr.errors import ConfigError
from rl_repr.settings import documents

Resources = dict[str, float]

SECONDS_TO_ANSWER = 120  # a cold node takes long to import torch


def living_nodes() -> dict[str, Resources]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def wait_for_nodes(placement: Placement, say: Callable[[str], None]) -> None:
    """Wait for the worker nodes, since `ray up` returns as soon as the head is up."""
    promised = sum(kind.get("min_workers", 0) for kind in _worker_types())
    expected = promised if placement.nodes is None else placement.nodes - 1
    seconds = placement.seconds_to_wait
    deadline, said = time.monotonic() + seconds, None
    while (arrived := len(living_nodes()) - 1) < expected:
        if time.monotonic() >= deadline:
            raise ConfigError(
                f"Only {arrived} of {expected} worker node(s) joined the head within {seconds:g} "
                "s. `ray monitor` shows why. Raise --wait, or go on without the rest: "
                f"--nodes {arrived + 1}."
            )
        if arrived != said:
            say(f"Waiting for worker nodes: {arrived} of {expected} have joined.")
            said = arrived
        time.sleep(0.5)


def unusable_gpus(device: Device, say: Callable[[str], None]) -> list[str]:
    """Return the nodes whose GPUs Ray counts but torch cannot use. If none is left, say why.

    A node that is silent or has yet to join counts as usable, and its learner checks for itself.
    """
    counted = [node for node, has in living_nodes().items() if has.get("GPU") and device != "cpu"]
    faults = {node: why for node, why in _gpu_faults(counted, device).items() if why is not None}
    if faults and not any(node.get("GPU") for node in nodes_at_most(faults)):
        node, why = next(iter(faults.items()))
        host = next(one["NodeManagerHostname"] for one in ray.nodes() if one["NodeID"] == node)
        why = f"on {host}, where Ray counts a GPU, {why or 'torch sees none that it can use.'}"
        if device != "auto":
            raise refusal(device, why)
        say(f"Warning: {falling_back(why)}")
    return list(faults)


def _gpu_faults(nodes: list[str], device: Device) -> dict[str, str | None]:
    """Test each node's GPUs from a task that asks for none, so that it sees all and never waits."""
    ask: Any = ray.remote(num_cpus=0, max_calls=1)(gpu_fault)
    asked = {
        ask.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote(
            device
        ): node
        for node in nodes
    }
    faults = {}
    for answer in ray.wait(list(asked), num_returns=len(asked), timeout=SECONDS_TO_ANSWER)[0]:
        with suppress(RayError):
            faults[asked[answer]] = ray.get(answer)
    return faults


def nodes_at_most(without_gpus: Collection[str] = ()) -> list[Resources]:
    """Return each node's resources, once an autoscaler has added all that it may."""
    living = living_nodes()
    living |= {node: living[node] | {"GPU": 0} for node in without_gpus if node in living}
    kinds = [kind for kind in _worker_types() if kind.get("resources")]
    rented = [dict(kind["resources"]) for kind in kinds for _ in range(kind["max_workers"])]
    if len(rented) < len(living):
        return list(living.values())
    return [living[ray.get_runtime_context().get_node_id()], *rented]


def _worker_types() -> list[dict[str, Any]]:
    """Read the worker node types from the file that `ray up` leaves, if this is its head node."""
    file, here = Path.home() / "ray_bootstrap_config.yaml", ray.get_runtime_context().get_node_id()
    node = next(node for node in ray.nodes() if node["NodeID"] == here)
    private = node["NodeManagerAddress"] in ("127.0.0.1", "::1")
    if private or "node:__internal_head__" not in node["Resources"] or not file.is_file():
        return []
    kinds = documents.read(file).get("available_node_types", {}).values()
    return [kind for kind in kinds if kind.get("max_workers")]
