"""Where workers go on a cluster. The GPU here is only declared."""

import os
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import pytest
import ray
import torch
from ray._private import ray_constants
from ray.cluster_utils import Cluster

from rl_cluster.placement import nodes as cluster_nodes
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.nodes import _gpu_faults
from rl_cluster.placement.plan import make_plan
from rl_cluster.placement.reservation import _gpu_ids, reserved
from rl_repr import ConfigError
from rl_repr.envs import inspect_env
from rl_repr.recipes.resolution import resolve

GB = 10**9
NODES = {
    "head": {"num_cpus": 2, "memory": GB},
    "gpu": {"num_cpus": 4, "num_gpus": 1, "memory": 5 * GB},
    "cpu": {"num_cpus": 2, "memory": 4 * GB},
}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="several nodes on one machine"),
]


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    """Each node's name, by its id. As for a private Ray, nothing leaves loopback."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {"HOME": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    variables |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}
    variables |= {"RAY_enable_worker_prestart": "0"}
    with ExitStack() as cleanup:
        cleanup.enter_context(patch.dict(os.environ, variables))
        cleanup.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        cluster = Cluster()
        cleanup.callback(cluster.shutdown)
        ids = {
            cluster.add_node(**node, include_dashboard=False).node_id: name
            for name, node in NODES.items()
        }
        cleanup.callback(ray.shutdown)
        ray.init(cluster.address)
        yield ids


@pytest.fixture(autouse=True)
def faults(monkeypatch):
    """What torch says of each node's GPU. By default it can use them."""
    found = {}
    monkeypatch.setattr(
        cluster_nodes, "_gpu_faults", lambda nodes, _: {n: found.get(n) for n in nodes}
    )
    monkeypatch.setattr("rl_cluster.placement.reservation._gpu_ids", lambda *_: {})
    return found


def plan(gigabytes=0.1, lag=1, **flags):
    config = resolve("der", settings={"env.id": "Catch", "envs": 8, "lag": lag})
    placement = Placement(**{"address": "auto", "collectors": 1, "wait": 1} | flags)
    return replace(
        make_plan(config, inspect_env(config.env), placement), replay_bytes=int(gigabytes * GB)
    )


def nodes_of(reservation, names):
    nodes = ray.util.placement_group_table(reservation.group)["bundles_to_node_id"]
    return {worker: names[nodes[bundle]] for worker, bundle in reservation.bundles.items()}


def test_the_learner_takes_the_gpu_with_its_shards_and_collectors_spread_over_the_rest(names):
    with reserved(plan(collectors=4, shards=2), print) as reservation:
        found = nodes_of(reservation, names)
    assert {found[name] for name in ("learner", "evaluator", "shard 0", "shard 1")} == {"gpu"}
    assert Counter(found[f"collector {index}"] for index in range(4)) == {"head": 2, "cpu": 2}
    assert reservation.device == "cuda"  # so the learner cannot fall back on the CPU


def test_actors_beside_the_learner_render_on_its_card(names):
    with reserved(plan(), print) as reservation:
        reservation = replace(reservation, gpu_ids=_gpu_ids(reservation.group, 1))
        assert [names[node] for node in reservation.gpu_ids] == ["gpu"]
        assert reservation.gpu_variables("evaluator") == {"CUDA_VISIBLE_DEVICES": "0"}
        assert (
            reservation.gpu_variables("collector 0") == reservation.gpu_variables("learner") == {}
        )


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch could use the declared GPU")
def test_a_gpu_that_torch_cannot_use_is_not_reserved_and_the_run_says_so(names, faults):
    (node,), said = (node for node in names if names[node] == "gpu"), []
    faults |= _gpu_faults([node], "auto")
    with reserved(plan(), said.append) as reservation:
        assert (reservation.gpus, nodes_of(reservation, names)["learner"]) == (0, "head")
    assert ["trains on the CPU" in line and "Ray counts a GPU" in line for line in said] == [True]
    with pytest.raises(ConfigError, match=r"--device cuda cannot be used: on .* Ray counts a GPU"):
        reserved(plan(device="cuda"), print).__enter__()


def test_a_learner_waits_for_a_sound_gpu_and_takes_no_other(names, faults, monkeypatch):
    faults |= dict.fromkeys(names, "the driver is too old.")
    rented = {"max_workers": 9, "resources": {"CPU": 8, "GPU": 1, "memory": GB}}
    monkeypatch.setattr(cluster_nodes, "_worker_types", lambda: [rented])
    with pytest.raises(ConfigError, match="found no room"):
        reserved(plan(), print).__enter__()


def test_a_collector_that_takes_turns_with_the_learner_sits_beside_it(names):
    with reserved(plan(lag=0), print) as reservation:
        assert set(nodes_of(reservation, names).values()) == {"gpu"}


def test_shards_leave_the_learner_when_its_memory_is_full(names):
    with reserved(plan(8, shards=4), print) as reservation:
        found = nodes_of(reservation, names)
    assert [found[f"shard {index}"] for index in range(4)] == ["gpu", "gpu", "cpu", "cpu"]
    with pytest.raises(ConfigError, match=r"takes 8\.0 GB.*only 0 of those.*Raise --shards"):
        reserved(plan(8), print).__enter__()
    with pytest.raises(ConfigError, match="only 3 of those"):  # though the total would do
        reserved(plan(9.6, shards=4), print).__enter__()


def test_runs_share_a_gpu_and_one_too_many_waits_without_holding_anything(names):
    with ExitStack() as runs:
        for _ in range(3):
            third = runs.enter_context(reserved(plan(runs_per_gpu=3), print))
        gpus = ray.remote(**third.options("learner"))(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
        assert ray.get(gpus.remote()) == "0"
        held = []
        with pytest.raises(ConfigError, match="found no room"):
            reserved(
                plan(runs_per_gpu=3), lambda _: held.append(ray.available_resources()["CPU"])
            ).__enter__()
        assert held == [8 - 3 * 1.5]
        with pytest.raises(ConfigError, match="or queue with --wait"):
            reserved(plan(runs_per_gpu=3, wait=None), print).__enter__()
    with reserved(plan(), print) as whole:
        assert whole.gpus == 1


def test_a_cluster_that_can_grow_is_judged_by_what_it_may_become(names, monkeypatch):
    rented = {"min_workers": 5, "max_workers": 9, "resources": {"CPU": 8}}
    monkeypatch.setattr(cluster_nodes, "_worker_types", lambda: [rented])
    assert sum(node["CPU"] for node in cluster_nodes.nodes_at_most()) == 2 + 9 * 8
    with pytest.raises(ConfigError, match="Only 2 of 5 worker node"):
        cluster_nodes.wait_for_nodes(Placement(address="auto", wait=0), print)
    cluster_nodes.wait_for_nodes(Placement(address="auto", wait=0, nodes=3), pytest.fail)
