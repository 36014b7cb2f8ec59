"""Every way to name an environment: a registered id, arguments, wrappers, pixels, a function."""

import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

import rl_cluster
import rl_repr
from rl_repr import ConfigError
from rl_repr.envs import inspect_env, make_env
from rl_repr.envs.names import canonical_id, family
from rl_repr.recipes.resolution import resolve
from spaces import CartPole, Sampled, Scaled, noisy

HERE = {"inline": True, "threads": 1, "quiet": True}


@pytest.mark.parametrize(
    ("name", "env_id", "kind"),
    [
        ("CartPole-v1", "CartPole-v1", "gym"),
        ("Blackjack-v1", "Blackjack-v1", "gym"),
        ("Blackjack", "Blackjack", "atari"),
        ("ALE/Pong-v5", "Pong", "atari"),
        ("Catch-v0", "Catch", "gym"),
        ("pendulum-swingup", "pendulum-swingup", "dmc"),
    ],
)
def test_a_registered_id_stays_as_it_is(name, env_id, kind):
    assert (canonical_id(name), family(env_id)) == (env_id, kind)


@pytest.mark.parametrize(
    ("recipe", "env", "key", "value"),
    [
        ("ppo", "CartPole-v1", "hidden_size", 64),
        ("ppo", "CartPole-v1", "eval_sampled", False),
        ("ppo", "Catch", "hidden_size", 512),
        ("dqn", "CartPole-v1", "batch_size", 128),
        ("sac", "Pendulum-v1", "q_target_rate", 0.005),
        ("sac-state", "Pendulum-v1", "batch_size", 1024),
    ],
)
def test_state_tasks_have_defaults_of_their_own(recipe, env, key, value):
    assert getattr(resolve(recipe, settings={"env": env}).agent, key) == value


def test_arguments_and_wrappers_reach_the_environment_and_are_stored(train):
    wrappers = [{"spaces:Scaled": {"factor": 0}}, {"TimeLimit": {"max_episode_steps": 4}}]
    settings = {"env.kwargs.sees": "Vector", "env.wrappers": wrappers}
    run = train("ppo", env="spaces:Sampled-v0", steps=64, settings=settings)
    score = rl_cluster.evaluate(run.directory, quiet=True)
    assert (score["mean"], score["info"]) == (0, {"is_success": 0, "length": 4})
    assert run.summary["score"]["info"] == score["info"]
    again = resolve(run.directory / "config.yaml").env
    assert (again.kwargs, again.wrappers) == ({"sees": "Vector"}, wrappers)


@pytest.mark.parametrize(("keys", "vector"), [([], 0), (["pixels", "state"], 4)])
def test_pixels_are_what_the_environment_renders(keys, vector):
    config = resolve(
        "psrl", settings={"env.id": "CartPole-v1", "env.pixels": True, "env.keys": keys}
    )
    spec = inspect_env(config.env)
    assert (spec.frame_shape, spec.vector_size) == ((3, 84, 84), vector)


def test_a_video_shows_the_render_and_changes_no_score(train):
    run = train("ppo", env="CartPole-v1", steps=64)
    score = rl_cluster.evaluate(run.directory, video="game.gif", quiet=True)
    assert score["returns"] == run.summary["score"]["returns"]
    assert Image.open("game.gif").size == (600, 400)


def test_an_importable_class_needs_nothing_later(train):
    run = train("ppo", env=Sampled, steps=64, settings={"env.kwargs.sees": "Vector"})
    assert run.summary["env"] == "spaces:Sampled()"
    assert rl_cluster.evaluate(run.directory, quiet=True)["mean"] == run.summary["score"]["mean"]


def test_a_function_is_asked_for_again_by_whatever_needs_it(train):
    def make():
        return Sampled("Vector")

    run = train("ppo", env=make, steps=64)
    assert run.summary["env"] == "python:make"
    longer = partial(rl_cluster.resume, steps=128, **HERE)
    for use in (rl_cluster.evaluate, rl_cluster.export, rl_repr.load_policy, longer):
        with pytest.raises(ConfigError, match="pass the same function or class as env="):
            use(run.directory)
    score = rl_cluster.evaluate(run.directory, env=make, quiet=True)
    assert score["returns"] == run.summary["score"]["returns"]
    assert rl_repr.load_policy(run.directory, env=make).act([0, 0, 0]) in (-1, 0, 1)
    assert longer(run.directory, env=make).summary["steps"] == 128


def test_another_function_cannot_silently_take_a_runs_place(train, capsys):
    def paying(factors):
        return lambda: Scaled(Sampled("Vector"), factors[0])

    run = train("ppo", env=paying([1]), steps=64).directory
    rl_cluster.evaluate(run, env=paying([1]))
    assert "differs" not in capsys.readouterr().err
    assert rl_cluster.evaluate(run, env=paying([100]))["env_changed"]
    assert "env= differs" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="changed since"):
        rl_cluster.resume(run, steps=128, env=paying([100]), **HERE)
    with pytest.raises(ConfigError, match="is CartPole-v1, so leave env= out"):
        rl_cluster.evaluate(train("ppo", env="CartPole-v1", steps=8).directory, env=paying([1]))


@pytest.mark.parametrize("env", [CartPole, "spaces:CartPole"])
def test_a_class_is_not_taken_for_a_registered_namesake(env):
    assert inspect_env(resolve("ppo", settings={"env": env}).env).frame_shape == (5,)


def test_a_function_inside_a_wrapper_has_global_generators_of_its_own():
    config = resolve("ppo", settings={"env": noisy}).env
    assert np.array_equal(make_env(config).reset(0), make_env(config).reset(0))


def test_a_shape_reaches_gymnasiums_wrappers_as_a_tuple():
    wrappers = [{"ReshapeObservation": {"shape": (2, 2)}}]
    env = make_env(resolve("ppo", settings={"env.id": "CartPole-v1", "env.wrappers": wrappers}).env)
    assert env.own_spaces()[0].shape == (2, 2)


def test_variants_of_a_function_have_different_ids():
    def sized(steps):
        return lambda: Sampled(steps=steps)

    makers = [sized(3), sized(4), partial(Sampled, steps=3), lambda: gym.make("CartPole-v1")]
    assert [resolve("ppo", settings={"env": one}).env.id for one in makers] == [
        "python:Sampled(steps=3)",
        "python:Sampled(steps=4)",
        "python:Sampled(steps=3)",
        "python:CartPole-v1",
    ]


def test_what_cannot_make_environments_for_workers_is_refused(train):
    lock = threading.Lock()
    for env, cause in [
        (Sampled(), "a run needs several"),
        (lambda: 5, "not a gymnasium.Env"),
        (lambda: lock and Sampled(), "cannot be sent to workers.*inline=True"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            train("ppo", env=env, inline=False)


@pytest.mark.parametrize("name", ["Mine-v0", "Mine"])
def test_an_id_that_a_script_registered_travels_with_the_settings(monkeypatch, name):
    spec = gym.envs.registration.EnvSpec(name, lambda: Sampled("Code"))
    with monkeypatch.context() as patch:
        patch.setitem(gym.registry, spec.id, spec)
        config = resolve("ppo", settings={"env": name})
    assert make_env(config.env).spec.frame_shape == (5,)
