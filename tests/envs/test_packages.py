"""Other people's environments train, evaluate, resume and export, named by their ids alone."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import rl_cluster
from rl_repr.envs import make_env
from rl_repr.recipes.resolution import resolve

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("recipe", "env", "observation"),
    [
        ("ppo", "MiniGrid-Empty-8x8-v0", "grid+state"),
        ("dqn", "MinAtar/Breakout-v1", "grid"),
        ("dqn", "highway-fast-v0", "state"),
        ("sac", "PointMaze_UMaze-v3", "state"),
        ("psrl", "VizdoomBasic-v1", "pixels+state"),
        ("drq", "CarRacing-v3", "pixels"),
        ("tempal", "LunarLander-v3", "state"),
        ("ppo", "Hopper-v5", "state"),
        ("dqn", "Taxi-v3", "state"),
    ],
)
def test_a_package_needs_no_glue_code(train, recipe, env, observation):
    if env in ("CarRacing-v3", "LunarLander-v3") and sys.version_info >= (3, 14):
        pytest.skip("Box2D has no wheel for this Python")
    settings = {"env.max_episode_frames": 10, "eval.envs": 1}
    steps = 192 if recipe in ("ppo", "tempal") else 40
    settings |= {"replay.warmup_steps": 32} if steps == 40 else {}
    run = train(recipe, env=env, steps=steps, settings=settings)
    assert (run.summary["env"], run.summary["score"]["protocol"]["observation"]) == (
        env,
        observation,
    )
    assert run.summary["updates"] > 0
    score = rl_cluster.evaluate(run.directory, video="game.mp4", quiet=True)
    assert score["returns"] == run.summary["score"]["returns"]
    longer = rl_cluster.resume(
        run.directory, steps=steps * 4 // 3, inline=True, threads=1, quiet=True
    )
    assert longer.summary["updates"] > run.summary["updates"]
    assert "action" in rl_cluster.export(run.directory)["outputs"]


def test_a_fresh_process_finds_a_package_by_its_id():
    ids = ["MinAtar/Breakout-v1", "MiniGrid-Empty-8x8-v0"]
    code = (
        f"from rl_repr import envs; print([envs.kinds_of(envs.EnvConfig(id=x))[0] for x in {ids}])"
    )
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert found.stdout.splitlines()[-1] == "['grid', 'grid+state']"


def test_mujoco_renders_observations_without_a_display_and_each_instance_its_own(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    settings = {"env.id": "InvertedPendulum-v5", "env.pixels": True}
    config = resolve("drq", settings=settings).env
    with closing(make_env(config)) as alone:
        expected = alone.reset(0), alone.step(np.ones(1)).frame
    with closing(make_env(config)) as first, closing(make_env(config)) as second:
        found = [first.reset(0)]
        second.reset(1)
        second.close()
        found.append(first.step(np.ones(1)).frame)
    assert expected[0].std() > 1
    np.testing.assert_array_equal(found, expected)
