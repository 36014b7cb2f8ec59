"""`rl-repr bench` and the bottleneck that a run names. Nothing here depends on a speed."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import rl_cluster
from conftest import run_command
from rl_cluster.benchmarking.bench import _spec_without_emulator
from rl_cluster.driver.bottleneck import Meter, bottleneck, describe
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import make_plan
from rl_cluster.runtimes.stopwatch import Usage
from rl_repr.envs import EnvSpec, inspect_env
from rl_repr.recipes.resolution import resolve

QUICK = ("--preset", "smoke", "--seconds", 0.2, "--threads", 1, "--device", "cpu")
BARE_HOST = """
import sys
sys.modules.update(dict.fromkeys(["ray", "ale_py", "dm_control", "mujoco", "gymnasium"]))
from rl_cluster.cli import main
main()
"""


def on_a_bare_host(*arguments):
    command = [sys.executable, "-c", BARE_HOST, "bench", *map(str, (*arguments, *QUICK))]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("recipe", "env", "updates_per_step"),
    [
        pytest.param("psrl", "Pong", 2, marks=pytest.mark.slow),
        ("tempal", "Catch", 6 / 64),
        ("drq", "Reach", 1),
    ],
)
def test_every_part_is_measured_at_the_recipes_ratio(cli, recipe, env, updates_per_step):
    results = json.loads(cli("bench", recipe, "--env", env, "--inline", "--json", *QUICK).stdout)
    whole = results["end_to_end"]
    assert whole["updates_per_second"] == pytest.approx(
        updates_per_step * whole["steps_per_second"]
    )
    assert sum(whole["bottleneck"]["shares"].values()) == pytest.approx(1, abs=0.05)
    environment = results["environment"]
    assert 0 < environment["collector_steps_per_second"] < environment["steps_per_second"]
    assert results["learner"]["update_gflop"] > 0 < results["replay"]["inserts_per_second"]
    assert list(Path().iterdir()) == []


def test_world_models_are_timed_with_their_windows_and_phases(cli):
    done = cli("bench", "simple", "--env", "Catch", "--inline", *QUICK)
    for text in ("model phase", "policy phase", "the end-to-end part would leave out"):
        assert text in done.stdout
    parts = "--part", "replay", "--part", "learner"
    results = json.loads(
        cli("bench", "dreamerv3", "--env", "Catch", *parts, "--json", *QUICK).stdout
    )
    assert results["replay"]["batch_bytes"] > 4 * 9 * 32 * 32
    assert results["learner"]["update_gflop"] > 0


def test_replay_is_no_larger_than_the_recipes_budget_fills():
    results = rl_cluster.bench(
        "dreamer", env="Reach", parts=["replay"], seconds=0.01, settings={"steps": 3000}
    )
    assert results["replay"]["capacity"] == 3000


@pytest.mark.slow
def test_the_table_of_a_bench():
    done = run_command("bench", "ppo", "--env", "Catch", "--collectors", 2, *QUICK)
    assert done.returncode == 0, done.stderr
    for text in ("Learner", "Replay", "Environment", "local, 2 collector(s)", "Bottleneck: "):
        assert text in done.stdout


def test_bench_says_when_it_timed_the_eager_path_instead(cli, monkeypatch):
    monkeypatch.setattr("torch.compile", lambda *_, **__: 1 / 0)
    done = cli(
        "bench", "der", "learner.compile=true", "--env", "Catch", "--part", "learner", *QUICK
    )
    assert ", eager\n" in done.stdout
    assert done.stdout.count("failed on the fast path: ZeroDivisionError") == 1


def test_replay_is_timed_full_whatever_the_budget():
    quick = {"env": "Catch", "preset": "smoke", "parts": "replay", "seconds": 0.01, "quiet": True}
    found = rl_cluster.bench("der", settings={"steps": 300, "replay.capacity": 900}, **quick)
    assert found["replay"]["capacity"] == 900


@pytest.mark.slow
def test_ppos_arithmetic_is_that_of_the_nature_network():
    # Multiplications a sample. Each is made forward and for both gradients, but pixels need none.
    first, rest = 400 * 32 * 256, 81 * 64 * 512 + 49 * 64 * 576 + 3136 * 512 + 512 * 5
    quick = {"parts": "learner", "seconds": 0.01, "threads": 1, "quiet": True}
    found = rl_cluster.bench("ppo", envs=2, **quick)["learner"]
    assert found["update_gflop"] == pytest.approx(2 * 256 * (2 * first + 3 * rest) / 1e9, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Breakout", "cartpole-swingup"])
def test_learner_and_replay_need_neither_ray_nor_an_emulator(env):
    done = on_a_bare_host("psrl", "--env", env, "--json")
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert results["skipped"].keys() == {"environment", "end-to-end"}
    assert results["learner"]["updates_per_second"] > 0 < results["replay"]["samples_per_second"]
    config = resolve("psrl", preset="smoke", settings={"env.id": env})
    assert _spec_without_emulator(config) == inspect_env(config.env)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(("--part", "environment"), "needs ale_py"), (("--env", "Pong"), "Breakout or cartpole")],
)
def test_a_bare_host_says_what_it_lacks(arguments, cause):
    done = on_a_bare_host(*arguments)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--part", "gpu"), "no part 'gpu'"),
        (("--seconds", "nan"), "--seconds must be"),
        (("--seconds", "0"), "--seconds must be"),
        (("der", "replay.capacity=1e12"), "Lower replay.capacity"),
    ],
)
def test_bad_input_is_refused(cli, arguments, cause):
    done = cli("bench", *arguments)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_the_loop_is_timed_with_a_policy_that_acts():
    config = resolve("drq", settings={"env.id": "Pong"})
    config = config.agent.steady_state(config)
    assert config.agent.epsilon(0) == 0.1


@pytest.mark.parametrize(("inline", "collectors"), [(False, 0.25), (True, 0.375)])
def test_shares_count_from_when_the_meter_began(inline, collectors):
    def worker(name, *readings):
        return SimpleNamespace(name=name, usage=iter(readings).__next__)

    workers = [
        worker("learner", Usage(50, 0, 0), Usage(53, 7, 0)),
        worker("collector 0", None, Usage(2, 6, 0)),
        worker("collector 1", None, Usage(1, 7, 0)),
        worker("evaluator", None, None),
    ]
    meter = Meter(workers, worker("driver", Usage(1, 1, 0), Usage(2, 10, 0)), inline=inline)
    assert meter.shares() == {
        "learner": 0.3,
        "collector": collectors,
        "evaluator": 0,
        "driver": 0.1,
    }


@pytest.mark.parametrize(
    ("role", "recipe", "flags", "device", "advice"),
    [
        ("learner", "der", {}, "cpu", "--device cuda"),
        ("learner", "der", {}, "cuda", "Try learner.overlap=true."),
        ("collector", "ppo", {"inline": True}, "cpu", "Leave out --inline"),
        ("collector", "ppo", {"collectors": 1}, "cpu", "--collectors, up to 2"),
        ("collector", "ppo", {"collectors": 2}, "cpu", "smaller envs_per_group"),
        ("collector", "der", {}, "cpu", "--preset scale, which changes the experiment"),
        ("shard", "ppo", {"address": "auto"}, "cpu", "more --shards"),
        ("shard", "ppo", {}, "cpu", "steps_per_round"),  # they all share the learner's process
        (
            "shard",
            "der",
            {"address": "auto"},
            "cpu",
            "steps_per_round",
        ),  # one environment cannot be split
        ("evaluator", "der", {}, "cpu", "--eval-episodes"),
        ("messages", "der", {}, "cuda", "steps_per_round"),
    ],
)
def test_the_advice_is_something_that_the_run_can_do(role, recipe, flags, device, advice):
    config = resolve(recipe, settings={"env.id": "Catch"})
    plan = make_plan(config, EnvSpec((1, 84, 84), 3), Placement(**flags))
    shares = {"learner": 0.1, "driver": 0.1} | ({} if role == "messages" else {role: 0.7})
    found = bottleneck(shares, config, plan, device)
    assert found["role"] == role
    assert advice in describe(found)


def test_no_graph_is_advised_for_a_users_own_code(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    config = resolve(
        "der",
        settings={"env.id": "Catch", "encoder.type": "residual_encoder:Residual"}
        | {"learner.compile": False, "learner.cuda_graph": False},
    )
    plan = make_plan(config, EnvSpec((1, 84, 84), 3), Placement())
    advice = bottleneck({"learner": 0.9}, config, plan, "cuda")["advice"]
    assert advice == "Try learner.compile=true learner.overlap=true."


def test_a_run_ends_by_naming_its_bottleneck(cli):
    flags = "der --env Catch --preset smoke --steps 210 --inline --json --threads 1"
    done = cli("train", *flags.split())
    found = json.loads(done.stdout)["bottleneck"]
    assert done.stderr.splitlines()[-1] == describe(found)
    assert min(found["shares"][role] for role in ("learner", "collector", "shard", "evaluator")) > 0
