import json
import traceback
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from conftest import run_command
from rl_repr import ConfigError
from rl_repr.envs import EnvConfig, make_env
from rl_repr.envs.custom.frames import FrameConverter
from rl_repr.recipes.resolution import resolve
from scripted import SIZE, Scripted, read

MODULE = """
import gymnasium as gym
import numpy as np

class Lamp(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (50, 70, 3), np.uint8)
    action_space = gym.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        print("a chatty environment")
        return np.zeros((50, 70, 3), np.uint8), {}

    def step(self, action):
        return np.full((50, 70, 3), 9, np.uint8), {5: 2, 6: 2}[action], False, False, {}

gym.register("Lamp-v0", Lamp, max_episode_steps=10)
"""


@pytest.mark.slow
def test_a_module_in_the_current_directory_loads_in_fresh_workers():
    Path("my_lamp.py").write_text(MODULE)
    arguments = "train psrl --env my_lamp:Lamp-v0 --preset smoke --steps 210 --threads 1 --json"
    result = run_command(*arguments.split())
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    assert (summary["placement"]["runtime"], summary["updates"]) == ("local", 20)
    assert summary["score"]["returns"] == [20, 20]


@pytest.mark.parametrize(
    ("shape", "dtype", "high", "channels"),
    [
        ((20, 40), np.uint8, 255, 1),
        ((20, 40, 1), np.uint8, 255, 1),
        ((200, 120, 3), np.uint8, 255, 3),
        ((3, 20, 40), np.uint8, 255, 3),
        ((20, 40, 4), np.uint8, 255, 4),
        ((20, 40, 3), np.float32, 1, 3),
    ],
)
def test_any_image_becomes_the_same_square_of_bytes(shape, dtype, high, channels):
    space = gym.spaces.Box(0, high, shape, dtype)
    image = np.zeros(shape, dtype)
    rows_first = np.moveaxis(image, 0, 2) if shape[0] == 3 else image
    rows_first[:, rows_first.shape[1] // 2 :] = high
    frame = FrameConverter(space, EnvConfig(id="mine:Env", frame_size=10))(image)
    assert frame.dtype == np.uint8
    assert frame.tolist() == [[[0] * 5 + [255] * 5] * 10] * channels


def test_colours_keep_their_order_or_turn_grey():
    space = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)
    red = np.full((8, 8, 3), (255, 0, 0), np.uint8)
    colour, grey = (
        FrameConverter(space, EnvConfig(id="mine:Env", grayscale=switch))(red)[:, 0, 0].tolist()
        for switch in (False, True)
    )
    assert (colour, grey) == ([255, 0, 0], [76])


def test_pixels_outside_the_stated_range_are_an_error():
    convert = FrameConverter(gym.spaces.Box(0, 1, (8, 8)), EnvConfig(id="mine:Env"))
    with pytest.raises(ValueError, match=r"pixels from 200\.0"):
        convert(np.full((8, 8), 200, np.float32))


def test_repeats_and_noops_are_off_unless_set():
    def first_step(**settings):
        given = {"env.id": "scripted:Ends-v0", "env.frame_size": SIZE, "env": settings}
        env = make_env(resolve("der", settings=given).env)
        env.reset(0)
        outcome = env.step(0)
        return read(outcome.frame)[2], outcome.reward

    assert first_step() == (1, 1)
    assert first_step(action_repeat=3) == (3, 3)
    assert first_step(noop_max=1) == (2, 1)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no_such_module:Thing-v0", "No module named 'no_such_module'"),
        ("scripted:Endz-v0", "Ends"),
        ("CarRacing-v9", "the nearest is 'CarRacing-v3'"),
    ],
)
def test_a_bad_environment_fails_once_before_workers_start(cli, monkeypatch, name, cause):
    monkeypatch.setattr("rl_cluster.api.start.open_runtime", lambda _: pytest.fail("it started"))
    result = cli("train", "der", "--env", name)
    assert result.returncode == 2
    assert len(result.stderr.splitlines()) == 1
    assert cause in result.stderr


def test_the_toy_task_can_be_won_only_by_looking():
    env = make_env(EnvConfig(id="Catch", frame_size=5))

    def mean_score(choose):
        total = 0
        for seed in range(50):
            frame = env.reset(seed)[0]
            for _ in range(40):
                outcome = env.step(choose(frame))
                frame, total = outcome.frame[0], total + outcome.reward
            assert outcome.terminated
        return total / 50

    def chase(frame):
        return {0: 0, -1: 1, 1: 2}[np.sign(frame[:-1].max(axis=0).argmax() - frame[-1].argmax())]

    assert mean_score(chase) == 10
    assert mean_score(lambda _: 0) == pytest.approx(2, abs=0.5)


@pytest.mark.parametrize("inline", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_an_error_in_the_environment_ends_the_run_with_its_cause(train, inline):
    with pytest.raises(ZeroDivisionError, match="the simulator fell over") as raised:
        train(env="scripted:Crashing-v0", out="run", inline=inline)
    assert "scripted.py" in "".join(traceback.format_exception(raised.value))
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["status"] == "failed"
    assert "the simulator fell over" in summary["error"]


def acting_in(space, monkeypatch):
    """The id of an environment with that action space, and the environment."""
    env = Scripted(actions=space)
    monkeypatch.setitem(
        gym.registry, "Own-v0", gym.envs.registration.EnvSpec("Own-v0", lambda: env)
    )
    return "scripted:Own-v0", env


def test_minus_one_and_one_reach_any_bounds_of_any_shape(monkeypatch):
    low, high = np.float32([[0.1, -300], [5, -2]]), np.float32([[0.3, 1e-3], [5, -1]])
    env_id, own = acting_in(gym.spaces.Box(low, high), monkeypatch)
    env = make_env(resolve("drq", settings={"env.id": env_id, "env.noop_max": 1}).env)
    env.reset(0)
    assert own.last_action.tolist() == np.float32([[0.1, 0], [5, -1]]).tolist()
    assert (env.spec.actions, env.spec.continuous) == (4, True)
    for action, expected in ((-1, low), (1, high), (0, pytest.approx((low + high) / 2))):
        env.step(np.full(4, action, np.float32))
        assert np.all(own.last_action == expected)


@pytest.mark.parametrize(
    ("recipe", "space", "cause"),
    [
        ("drq", gym.spaces.Box(0, np.inf, (2,)), "Give the Box finite bounds"),
        ("drq", gym.spaces.Box(0, 5, (2,), int), "a Box of floats"),
        (
            "der",
            gym.spaces.MultiBinary(2),
            "has multi-discrete actions.* Use one of dreamerv3, ppo, tempal",
        ),
        ("der", gym.spaces.Box(0, 1, (2,)), "has continuous actions"),
        ("rad", gym.spaces.Discrete(2), "has discrete actions"),
    ],
)
def test_actions_that_do_not_suit_are_refused(train, monkeypatch, recipe, space, cause):
    with pytest.raises(ConfigError, match=cause):
        train(recipe, env=acting_in(space, monkeypatch)[0])


def test_sac_state_learns_from_any_gymnasium_state(train):
    run = train("sac-state", env="gymnasium:Pendulum-v1")
    assert run.summary["updates"] == 100
    assert -2000 < run.summary["score"]["mean"] < -100
    with pytest.raises(ConfigError, match="use a pixel recipe"):
        train("sac-state", env="Reach")


@pytest.mark.slow
def test_the_continuous_toy_task_can_be_won_only_by_looking():
    env, rng = make_env(EnvConfig(id="Reach", frame_size=64)), np.random.default_rng(0)

    def mean_score(choose):
        total = 0
        for seed in range(100):
            frame = env.reset(seed)
            for _ in range(20):
                outcome = env.step(choose(frame))
                frame, total = outcome.frame, total + outcome.reward
            assert (outcome.truncated, outcome.terminated) == (True, False)
        return total / 100

    def chase(frame):
        target, own = (np.argwhere(plane)[0, ::-1] for plane in frame[:2])
        return ((target - own) / (48 * 0.15)).clip(-1, 1)

    assert mean_score(chase) == pytest.approx(19, abs=0.5)
    assert mean_score(lambda _: np.zeros(2)) == pytest.approx(5, abs=1)
    assert mean_score(lambda _: rng.uniform(-1, 1, 2)) == pytest.approx(5, abs=1)
