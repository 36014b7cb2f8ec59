"""A cluster's nodes: those that are here, those that `ray up` promised, and those it may add."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray

from rl_cluster.placement import WAIT, Placement
from rl_repr.errors import ConfigError
from rl_repr.recipes import documents

Resources = dict[str, float]


def living_nodes() -> dict[str, Resources]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def await_nodes(placement: Placement, say: Callable[[str], None]) -> None:
    """`ray up` returns once the head is up, and the head starts the workers later, or never."""
    promised = sum(kind.get("min_workers", 0) for kind in _worker_types())
    expected = promised if placement.nodes is None else placement.nodes - 1
    seconds = WAIT if placement.wait is None else placement.wait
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


def nodes_at_most() -> list[Resources]:
    """Each node's resources, once an autoscaler has added all that it may."""
    living = list(living_nodes().values())
    kinds = [kind for kind in _worker_types() if kind.get("resources")]
    rented = [dict(kind["resources"]) for kind in kinds for _ in range(kind["max_workers"])]
    if len(rented) < len(living):
        return living
    return [living_nodes()[ray.get_runtime_context().get_node_id()], *rented]


def _worker_types() -> list[dict[str, Any]]:
    """From the copy of its file that `ray up` leaves on the head, if this is such a head."""
    file, here = Path.home() / "ray_bootstrap_config.yaml", ray.get_runtime_context().get_node_id()
    node = next(node for node in ray.nodes() if node["NodeID"] == here)
    private = node["NodeManagerAddress"] in ("127.0.0.1", "::1")
    if private or "node:__internal_head__" not in node["Resources"] or not file.is_file():
        return []
    kinds = documents.read(file).get("available_node_types", {}).values()
    return [kind for kind in kinds if kind.get("max_workers")]
