"""A private Ray, and joining a cluster."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
import ray

from conftest import RL_REPR, run_command
from rl_cluster.runtimes.ray_connection import private_ray
from rl_cluster.runtimes.ray_process import RayProcess
from rl_repr.envs.toy import Catch

pytestmark = pytest.mark.slow

GATED = """
import os, pathlib, time
import gymnasium as gym
from rl_repr.envs.toy import Catch

class Gated(Catch):
    def step(self, action):
        pathlib.Path("home-seen").write_text(os.environ["HOME"])
        # The trial before a run starts must pass, so only Ray's workers wait.
        while "RAY_RAYLET_PID" in os.environ and not pathlib.Path("go").exists():
            time.sleep(0.1)
        return super().step(action)

gym.register("Gated-v0", Gated)
"""

TELLING = """
import os
import gymnasium as gym
from rl_repr.envs.toy import Catch

class Telling(Catch):
    def step(self, action):
        return self._draw(), os.environ.get("MUJOCO_GL") == "osmesa", True, False, {}

gym.register("Telling-v0", Telling)
"""


def packets_without_a_route():
    """Every attempt to reach outside a loopback-only namespace adds to these."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    ipv6 = Path("/proc/net/snmp6")
    lines = ipv6.read_text().splitlines() if ipv6.exists() else []
    return values[names.index("OutNoRoutes")], [line for line in lines if "OutNoRoutes" in line]


def is_loopback(text):
    address = ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.skipif(
    not psutil.LINUX or list(psutil.net_if_addrs()) != ["lo"],
    reason="needs a loopback-only namespace, which `make test` provides",
)
def test_two_private_rays_stay_on_loopback_and_do_not_collide(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    Path("gated.py").write_text(GATED)
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    command = [RL_REPR, "train", "der", "--env", "gated:Gated-v0", "--preset", "smoke", "--json"]
    command += ["--steps", "220", "--address", "local"]
    options = {"env": variables | {"HOME": str(home)}, "stdout": subprocess.PIPE}
    attempts = packets_without_a_route()

    with ExitStack() as cleanup:
        runs = [psutil.Popen([*command, "--threads", "1"], **options) for _ in range(2)]
        for run in runs:
            cleanup.enter_context(run)
        cleanup.callback(Path("go").touch)
        while len(list(Path().glob("runs/*/checkpoints/step-*"))) < 2:
            assert [run.poll() for run in runs] == [None, None]
            time.sleep(0.2)
        started = [child for run in runs for child in run.children(recursive=True)]
        listeners, dashboard_homes = [], []
        for process in (*runs, *started):
            with suppress(psutil.NoSuchProcess):
                sockets = process.net_connections()
                listeners += [found.laddr for found in sockets if not found.raddr]
                if any(part.endswith("dashboard.py") for part in process.cmdline()):
                    dashboard_homes.append(Path(process.environ()["HOME"]))
        # With this file in its home, Ray does not ask the cloud metadata service where it is.
        assert [(found / "ray_bootstrap_config.yaml").exists() for found in dashboard_homes] == [
            True,
            True,
        ]
        Path("go").touch()
        first, second = (json.loads(run.communicate()[0]) for run in runs)

    assert len(listeners) > 10
    assert [address for address in listeners if not is_loopback(address.ip)] == []
    assert packets_without_a_route() == attempts
    assert Path("home-seen").read_text() == str(home)
    assert list(home.iterdir()) == []
    assert first["directory"] != second["directory"]
    assert first["weights_sha256"] == second["weights_sha256"]
    _, alive = psutil.wait_procs(started, timeout=30)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert not any(found.exists() for found in dashboard_homes)


@pytest.fixture(scope="module")
def two_cpu_cluster():
    with private_ray(cpus=2):
        yield ray.get_runtime_context().gcs_address


def test_a_cluster_that_is_too_small_is_refused_with_both_numbers(two_cpu_cluster):
    arguments = "train der --env Catch --envs 8 --collectors 8 --shards 2 --device cuda --address"
    result = run_command(*arguments.split(), two_cpu_cluster, timeout=120)
    assert result.returncode == 2
    for part in ("needs 5 CPUs and 1 GPU", "learner", "2 replay shard", "2 of 2 CPUs"):
        assert part in result.stderr
    assert "lower --collectors to 2 and use --device cpu" in result.stderr
    assert not Path("runs").exists()


def test_a_sweeps_runs_take_turns_on_a_cluster_with_room_for_one(two_cpu_cluster):
    arguments = "sweep der --env Catch --seeds 2 --preset smoke --steps 20 --out out --address"
    result = run_command(*arguments.split(), two_cpu_cluster, timeout=300)
    assert result.returncode == 0, result.stderr
    runs = [json.loads(file.read_text()) for file in Path("out").rglob("summary.json")]
    assert [(run["steps"], run["placement"]["runtime"]) for run in runs] == [(20, "ray")] * 2


def test_a_run_on_a_cluster_equals_an_inline_one_and_leaves_the_cluster_up(two_cpu_cluster, train):
    arguments = "train der --env Catch --preset smoke --steps 220 --threads 1 --device cpu --json"
    result = run_command(*arguments.split(), "--address", two_cpu_cluster)
    assert json.loads(result.stdout)["weights_sha256"] == train(steps=220).summary["weights_sha256"]
    assert [node["Alive"] for node in ray.nodes()] == [True]


def test_a_chosen_renderer_reaches_a_clusters_workers(two_cpu_cluster):
    Path("telling.py").write_text(TELLING)
    arguments = "train der --env telling:Telling-v0 --preset smoke --steps 5 --json --address"
    result = run_command(
        *arguments.split(), two_cpu_cluster, env=os.environ | {"MUJOCO_GL": "osmesa"}
    )
    assert json.loads(result.stdout)["score"]["returns"] == [1, 1]


def test_crews_change_no_weight_and_workers_import_only_what_they_need(
    two_cpu_cluster, train, monkeypatch
):
    modules, kill = {}, RayProcess.kill

    def look_and_kill(process):
        modules[process.name] = ray.get(process.actor.__ray_call__.remote(lambda _: {*sys.modules}))
        kill(process)

    monkeypatch.setattr(RayProcess, "kill", look_and_kill)
    monkeypatch.setattr("rl_cluster.driver.workers.CREW_SIZE", 1)
    settings = {"lag": 2, "steps_per_round": 3, "replay.warmup_steps": 48, "env.frame_size": 36}
    experiment = {"envs": 3, "steps": 100, "eval_every": 60, "settings": settings}
    placement = {"inline": False, "address": two_cpu_cluster, "collectors": 2, "shards": 2}
    spread, inline = train(**experiment, **placement).summary, train(**experiment).summary
    assert (spread["weights_sha256"], spread["best"]) == (inline["weights_sha256"], inline["best"])
    assert (spread["restarts"], "crew 1" in modules) == (0, True)
    drivers = {f"rl_cluster.{name}" for name in ("driver", "api", "cli", "monitoring", "placement")}
    drivers |= {"tensorboard", "matplotlib", "typer"}
    assert "rl_replay" in modules["shard 0"]
    assert modules["shard 0"] & (drivers | {"torch", "gymnasium", "rl_learner"}) == set()
    for name in ("collector 0", "evaluator"):
        assert "torch" in modules[name]
        assert modules[name] & (drivers | {"rl_learner", "rl_replay"}) == set()


def test_a_crews_collector_is_replaced_alone(two_cpu_cluster, train, monkeypatch):
    monkeypatch.setattr("rl_cluster.driver.workers.CREW_SIZE", 1)
    cue = Path("raise-once").absolute()
    cue.touch()

    class FallsOnce(Catch):
        def step(self, action):
            if "RAY_RAYLET_PID" in os.environ:
                with suppress(FileNotFoundError):
                    cue.unlink()
                    raise ZeroDivisionError
            return super().step(action)

    placement = {"inline": False, "address": two_cpu_cluster, "collectors": 2}
    run = train(env=FallsOnce, envs=2, steps=210, eval_episodes=1, **placement).summary
    (fault,) = run["faults"]
    assert (fault["worker"][:-2], fault["steps_lost"], run["updates"]) == ("collector", 0, 10)


def test_only_the_learner_gets_more_than_one_thread():
    arguments = "train der --env Catch --preset smoke --steps 8 --envs 2 --collectors 2 --threads 3"
    result = run_command(*arguments.split(), env=os.environ | {"OMP_NUM_THREADS": "2"})
    assert "learner: cpu, 3 thread(s)" in result.stderr or "learner: cuda, 3" in result.stderr
    for role in ("evaluator", "collector 0", "collector 1"):
        assert f"{role}: cpu, 1 thread(s)" in result.stderr
