"""DMControl's protocol on the real simulator, and rendering without a display."""

import ctypes.util
import json
import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import rl_cluster
from conftest import read_metrics, run_command
from rl_actors import Collector, Evaluator
from rl_repr import ConfigError
from rl_repr.envs import make_env, names, rendering
from rl_repr.envs.rendering import VARIABLES, load_suite
from rl_repr.recipes.resolution import resolve
from stored_runs import HERE, contents

HEADLESS = {key: value for key, value in os.environ.items() if key not in ("DISPLAY", *VARIABLES)}
HEADLESS |= {"CUDA_VISIBLE_DEVICES": ""}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="EGL and OSMesa are Linux's")


def open_task(task, recipe="sac", **settings):
    return closing(make_env(resolve(recipe, settings={"env.id": task, "env": settings}).env))


@pytest.mark.parametrize(
    "task",
    [
        pytest.param(task, marks=() if task == "cartpole-swingup" else pytest.mark.slow)
        for task in names.dmc_tasks()
    ],
)
def test_every_task_plays_from_pixels_and_from_state(task):
    for recipe, settings in (
        ("sac", {"render_quality": "fast", "action_repeat": 8}),
        ("sac-state", {}),
    ):
        with open_task(task, recipe, **settings) as env:
            first = env.reset(0)
            for _ in range(8):
                outcome = env.step(np.ones(env.spec.actions))
            assert (first.shape, first.dtype) == (env.spec.frame_shape, env.spec.frame_dtype)
            assert first.std() > 0
            assert (outcome.frame != first).any()
            assert np.isfinite(outcome.frame).all()


def test_a_decision_is_the_simulators_repeats_and_its_time_limit_is_a_cut():
    theirs = load_suite()[0].load("cartpole", "swingup", task_kwargs={"random": 7})
    with open_task("cartpole-swingup", "sac-state", action_repeat=8) as env:
        assert env.reset(7) == pytest.approx(np.concatenate([*theirs.reset().observation.values()]))
        for decision in range(1, 126):
            action = np.sin([decision])
            steps = [theirs.step(action) for _ in range(8)]
            outcome = env.step(action)
            assert outcome.reward == pytest.approx(sum(step.reward for step in steps), abs=1e-6)
            assert (outcome.truncated, outcome.terminated, outcome.capped) == (
                decision == 125,
                False,
                False,
            )
        assert outcome.frame == pytest.approx(
            np.concatenate([*steps[-1].observation.values()]), abs=1e-5
        )


def test_frames_are_the_simulators_own_at_stock_quality_and_close_when_fast():
    with open_task("walker-walk") as stock, open_task("walker-walk", render_quality="fast") as fast:
        theirs = load_suite()[0].load("walker", "walk", task_kwargs={"random": 3})
        theirs.reset()
        expected = theirs.physics.render(84, 84, camera_id=0).transpose(2, 0, 1)
        theirs.physics.free()
        np.testing.assert_array_equal(stock.reset(3), expected)
        assert 0 < np.abs(fast.reset(3) - expected.astype(int)).mean() < 5


def test_a_task_without_a_time_limit_stops_at_the_cap():
    with open_task("lqr-lqr_2_1", "sac-state", action_repeat=500) as env:
        env.reset(0)
        assert [env.step(np.ones(1)).capped for _ in range(2)] == [False, True]
        assert env.task.physics.data.ctrl.tolist() == [1]  # not its stated bound of 10¹⁰


def test_minus_one_and_one_reach_each_actuators_own_bounds():
    with open_task("quadruped-walk", "sac-state") as env:
        env.reset(0)
        bounds = env.task.physics.model.actuator_ctrlrange
        assert len(np.unique(bounds, axis=0)) > 1
        for side, action in enumerate((-1, 1)):
            env.step(np.full(12, action, np.float32))
            assert env.task.physics.data.ctrl.tolist() == bounds[:, side].tolist()


@pytest.mark.slow
def test_frames_decisions_and_updates_are_counted_apart(train):
    assert resolve("drq", settings={"env": "cheetah-run"}, frames=100_000).steps == 25_000
    run = train("sac", env="cheetah-run", frames=842, eval_episodes=1)
    for line in (run.summary, read_metrics(run.directory)[-1]):
        assert (line["frames"], line["steps"], line["updates"]) == (840, 210, 10)


@pytest.mark.parametrize(
    "name",
    [
        "ball_in_cup-catch",
        "ball-in-cup-catch",
        "Ball_In_Cup_Catch",
        "dm_control/ball_in_cup-catch-v0",
    ],
)
def test_every_spelling_means_one_task(name):
    assert names.canonical_id(name) == "ball_in_cup-catch"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("drq --env cartpole-swinup", "nearest is 'cartpole-swingup'"),
        (
            "der --env cartpole-swingup",
            "continuous actions, .* Use one of curl, dreamer, dreamerv3, drq, drqv2, planet",
        ),
        ("rad --env Pong", "discrete actions, .* Use one of bbf, bbf-psrl, curl, der"),
        ("drq --env cartpole-swingup env.camera=5", "cameras 0 to 1"),
        ("drq --env cartpole-swingup env.noop_max=5", "env.noop_max does not apply"),
    ],
)
def test_a_bad_task_fails_once_before_workers_start(cli, monkeypatch, arguments, cause):
    monkeypatch.setattr("rl_cluster.api.start.open_runtime", lambda _: pytest.fail("it started"))
    result = cli("train", *arguments.split())
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert re.search(cause, result.stderr)


def without(*backends):
    """Variables under which those backends' libraries cannot be loaded."""
    folder = Path("broken-libraries").resolve()
    folder.mkdir()
    for name in backends:
        for suffix in ("", *(f".{version}" for version in range(10))):
            (folder / f"lib{name}.so{suffix}").touch()
    return HEADLESS | {"LD_LIBRARY_PATH": str(folder)}


RENDER = """
from rl_repr.envs import make_env
from rl_repr.recipes.resolution import resolve
env = make_env(resolve("sac", settings={"env": "cartpole-swingup"}).env)
assert env.reset(0).std() > 10
env.close()
from dm_control import _render
print(_render.BACKEND)
"""


@pytest.mark.slow
@linux_only
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
@pytest.mark.parametrize("chosen", [False, True], ids=["no EGL", "MUJOCO_GL"])
def test_osmesa_renders_where_egl_is_missing_or_it_is_chosen(chosen):
    variables = HEADLESS | {"MUJOCO_GL": "osmesa"} if chosen else without("EGL")
    result = subprocess.run(
        [sys.executable, "-c", RENDER], env=variables, capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "osmesa\n", "")


@pytest.mark.slow
@linux_only
def test_without_a_renderer_one_error_names_the_libraries_and_state_still_trains():
    variables, flags = without("EGL", "OSMesa"), "--env cartpole-swingup --preset smoke --inline"
    for chosen, named in (({}, "libegl1 libgl1-mesa-dri"), ({"MUJOCO_GL": "osmesa"}, "MUJOCO_GL")):
        result = run_command("train", "drq", *flags.split(), env=variables | chosen)
        assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
        assert named in result.stderr
        assert "libosmesa6" in result.stderr
    assert run_command("train", "sac-state", *flags.split(), env=variables).returncode == 0


@pytest.mark.slow
def test_psrl_on_headless_workers_gives_the_inline_weights(train):
    arguments = (
        "psrl --env cartpole-swingup --preset smoke --envs 2 --steps 231 --threads 1 --device cpu"
    )
    result = run_command(
        "train", *arguments.split(), "--collectors", 2, "--shards", 2, "--json", env=HEADLESS
    )
    assert result.returncode == 0, result.stderr
    apart = json.loads(result.stdout)
    inline = train("psrl", env="cartpole-swingup", envs=2, steps=231).summary
    assert (apart["placement"]["runtime"], apart["updates"]) == ("local", 31)
    assert apart["weights_sha256"] == inline["weights_sha256"]
    assert apart["score"] == inline["score"]
    actors = [apart["placement"]["roles"][name] for name in ("evaluator", "collector 1")]
    assert {actor["renderer"] for actor in actors} == {apart["renderer"]}


BRIEF = {
    "env": "cartpole-swingup",
    "steps": 2,
    "eval_episodes": 1,
    "settings": {"env.max_episode_frames": 16, "env.frame_size": 36},
}


@pytest.fixture
def machine(monkeypatch):
    """A stand-in for a machine's renderers: the first, unless another of them is preferred."""
    offered = ["NVIDIA", "llvmpipe"]

    def in_use():
        renderer = rendering._preferred if rendering._preferred in offered else offered[0]
        return {"renderer": renderer, "backend": "egl"}

    def render(_, height, width, camera):
        return np.zeros((height, width, 3), np.uint8)

    load_suite()
    monkeypatch.setattr("dm_control.mujoco.Physics.render", render)  # a context is slow to make
    monkeypatch.setattr(rendering, "in_use", in_use)
    monkeypatch.setattr(rendering, "_preferred", None)
    return offered


def test_a_run_keeps_its_renderer_until_it_is_asked_not_to(train, machine, cli):
    run = train("sac", **BRIEF)
    assert run.summary["renderer"] == "NVIDIA"
    machine.remove("NVIDIA")
    before = contents(run.directory)
    with pytest.raises(ConfigError, match=r"is NVIDIA, but .* llvmpipe.*--new-renderer"):
        rl_cluster.resume(run.directory, steps=3, **HERE)
    assert contents(run.directory) == before

    scored = cli("eval", run.directory, "--json")
    assert "is NVIDIA, but this machine renders with llvmpipe" in scored.stderr
    assert json.loads(scored.stdout)["training_renderer"] == "NVIDIA"

    flags = ("--steps", 3, "--inline", "--threads", 1, "--device", "cpu", "--new-renderer")
    assert cli("resume", run.directory, *flags).returncode == 0
    machine.insert(0, "NVIDIA")
    later = rl_cluster.resume(run.directory, steps=4, **HERE).summary
    assert later["renderer"] == "llvmpipe"
    assert later["earlier_renderers"] == [{"renderer": "NVIDIA", "steps": 2}]
    assert rl_cluster.evaluate(run.directory, quiet=True) == later["score"]


def test_nodes_with_different_renderers_all_take_the_software_one(train, machine, monkeypatch):
    without_a_gpu = {"device": "cpu", "threads": 1, "renderer": "llvmpipe", "backend": "osmesa"}
    monkeypatch.setattr(Evaluator, "hardware", lambda _: without_a_gpu)
    summary = train("sac", **BRIEF).summary
    assert summary["renderer"] == summary["placement"]["roles"]["collector 0"]["renderer"]
    assert (summary["renderer"], summary["restarts"]) == ("llvmpipe", 0)


def test_a_replacement_with_another_renderer_ends_the_run(train, machine, monkeypatch):
    def lose_the_gpu(*_):
        machine.remove("NVIDIA")
        raise MemoryError

    monkeypatch.setattr(Collector, "collect", lose_the_gpu)
    with pytest.raises(ConfigError, match=r"is NVIDIA, but .* llvmpipe"):
        train("sac", **BRIEF)


@linux_only
@pytest.mark.parametrize(
    ("preferred", "backend"), [(None, "egl"), ("llvmpipe", "osmesa"), ("AMD", "egl")]
)
def test_the_backend_that_has_the_runs_renderer_is_taken(monkeypatch, preferred, backend):
    has = {"egl": "NVIDIA", "osmesa": "llvmpipe"}
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(rendering, "_try", lambda one: {"renderer": has[one], "variables": one})
    monkeypatch.setattr(rendering, "_preferred", preferred)
    assert rendering.choose_backend() == (backend, None)


@pytest.mark.parametrize(
    ("visible", "cuda_ids", "index"),
    [("1", [2, 0, 1, None], 2), ("2", [0, None, None, None], 0), ("0", [None, 1, 0, None], 2)],
)
def test_egl_takes_the_card_that_cuda_is_given(monkeypatch, visible, cuda_ids, index):
    if rendering.in_use()["backend"] != "egl":
        pytest.skip("needs EGL")
    monkeypatch.delenv("MUJOCO_EGL_DEVICE_ID", raising=False)
    for name, value in (("MUJOCO_GL", "egl"), ("PYOPENGL_PLATFORM", "egl")):
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    from mujoco.egl import egl_ext as egl

    driver = {
        "eglQueryDevicesEXT": lambda: list(range(4)),
        "eglQueryDeviceAttribEXT": lambda device, _: cuda_ids[device],
        "eglGetPlatformDisplayEXT": lambda _, device, __: SimpleNamespace(address=device),
        "eglInitialize": lambda *_: egl.EGL_TRUE,
        "eglGetError": lambda: egl.EGL_SUCCESS,
    }
    for name, function in driver.items():
        monkeypatch.setattr(egl, name, function)
    assert rendering._egl_device() == {"MUJOCO_EGL_DEVICE_ID": str(index)}
