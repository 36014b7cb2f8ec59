"""Settings that change during a run."""

import pytest

import rl_cluster
from conftest import read_metrics
from rl_repr import ConfigError
from rl_repr.recipes.resolution import resolve
from rl_repr.settings.schedules import value_at
from scripted import SIZE

HERE = {"inline": True, "device": "cpu", "threads": 1, "quiet": True}


def setting(key, text, recipe="der"):
    return getattr(resolve(recipe, settings={"env": "Catch", f"agent.{key}": text}).agent, key)


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("learning_rate", "linear 2e-4 to 0 over 100k steps", [2e-4, 1.995e-4, 1.99e-4, 1.9e-4]),
        ("discount", "Linear from 0.9  to 0.5 over 100 updates", [0.9, 0.86, 0.82, 0.5]),
        # 16 × (1/16)^¼ = 8, and 16 × (1/16)^½ = 4.
        ("n_step", "exponential 16 to 1 over 1_000 steps", [16, 8, 4, 1]),
        # 10 − 7 × 0.1 = 9.3, and 10 − 7 × 0.2 = 8.6.
        ("n_step", "linear 10 to 3 over 100 updates", [10, 9, 9, 3]),
        ("n_step", "7", [7, 7, 7, 7]),
    ],
)
def test_values_along_the_way(key, text, expected):
    points = [(0, 0), (250, 10), (500, 20), (5000, 200)]
    found = [value_at(setting(key, text), steps=s, updates=u) for s, u in points]
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("discount", "linear 0.9 to 1.5 over 10 steps", "less than or equal to 1"),
        ("n_step", "linear 3 to 0 over 10 steps", "greater than or equal to 1"),
        ("n_step", "linear 3 to 1.5 over 10 steps", "whole number"),
        ("learning_rate", "exponential 1 to 0 over 10 steps", "above 0"),
        ("learning_rate", "linear 1 to nan over 10 steps", "finite"),
        ("learning_rate", "linear 1 to 0 over 0 steps", "one step or more"),
        ("learning_rate", "linear 1 to 0", "such as `linear 1 to 0 over 100k steps`"),
        ("learning_rate", "linear 1e39 to 1 over 10 steps", "the limit is"),
        ("hidden_size", "linear 8 to 4 over 10 steps", "whole number"),
    ],
)
def test_a_schedule_that_cannot_be_followed_is_refused(key, text, cause):
    with pytest.raises(ConfigError, match=rf"agent\.{key} cannot be .*{cause}"):
        setting(key, text)


def test_a_run_is_not_extended_past_a_learning_rate_of_0(train):
    settings = {"agent.learning_rate": "linear 2e-4 to 0 over 128 steps", "env.frame_size": 36}
    run = train("ppo", steps=128, eval_episodes=1, settings=settings)
    assert read_metrics(run.directory)[1]["schedule/learning_rate"] == 0
    with pytest.raises(ConfigError, match="reaches 0 after 128 steps, so the rest"):
        rl_cluster.resume(run.directory, steps=320, **HERE)


@pytest.mark.parametrize("prefetch", [0, 2])
def test_rewards_discounts_and_the_bootstrap_stack_all_follow_the_current_n(train, prefetch):
    settings = {"agent.type": "own_agents:Counting", "env.frame_size": SIZE, "log_every": 1}
    settings |= {"replay.warmup_steps": 20, "replay.prefetch": prefetch}
    settings |= {"agent.n_step": "linear 5 to 1 over 4 updates"}
    settings |= {"agent.discount": "linear 1 to 0.5 over 2 updates"}
    run = train(env="scripted:Long-v0", steps=33, eval_episodes=1, settings=settings)
    run = rl_cluster.resume(run.directory, steps=36, **HERE)

    lines = [line for line in read_metrics(run.directory) if "seen/gap" in line]
    assert [line["seen/gap"] for line in lines] == [5, 4, 3, 2, 1, 1]
    assert [line["schedule/n_step"] for line in lines] == [5, 4, 3, 2, 1, 1]
    # Every reward is 1, and γ is 1, then ¾, then ½.
    returns = [5, 1 + 3 / 4 + 9 / 16 + 27 / 64, 1.75, 1.5, 1, 1]
    assert [line["seen/return"] for line in lines] == pytest.approx(returns)
    factors = [1, 81 / 256, 1 / 8, 1 / 4, 1 / 2, 1 / 2]
    assert [line["seen/factor"] for line in lines] == pytest.approx(factors)


@pytest.mark.parametrize(
    ("recipe", "env", "steps", "constant"),
    [
        ("der", "Catch", 204, {"n_step": 3, "discount": 0.5}),
        ("sac", "Reach", 204, {"discount": 0.5}),
        ("ppo", "Catch", 128, {"discount": 0.5, "ratio_clip": 0.25, "entropy_weight": 0.125}),
    ],
)
def test_a_schedule_that_has_ended_trains_as_its_last_value(train, recipe, env, steps, constant):
    def weights(settings):
        settings = {"agent": settings, "env.frame_size": 36}
        run = train(recipe, env=env, steps=steps, eval_episodes=1, settings=settings)
        return run.summary["weights_sha256"]

    constant |= {"learning_rate": 2**-10}
    ended = {key: f"linear 1 to {end} over 2 steps" for key, end in constant.items()}
    assert weights(ended) == weights(constant) != weights({})
