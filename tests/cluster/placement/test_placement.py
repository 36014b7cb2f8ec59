"""Placement never changes the result."""

import numpy as np
import pytest

from conftest import read_metrics
from loops import run_rounds
from rl_actors import Collector
from rl_cluster.driver.schedule import rounds
from rl_cluster.driver.workers import Workers
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import make_plan
from rl_cluster.runtimes.inline import inline_runtime
from rl_replay.snapshot import decode
from rl_repr.agents.registry import build_policy
from rl_repr.compute.weights import snapshot
from rl_repr.envs import inspect_env
from rl_repr.experience import Weights, sha256
from rl_repr.recipes.resolution import resolve
from spaces import CASES, Sampled

ONE_OF_EACH = {"inline": False, "collectors": 1, "shards": 1}
TWO_OF_EACH = {"inline": False, "collectors": 2, "shards": 2}


def digest(run):
    return run.summary["weights_sha256"]


def learning_curve(run):
    lines = (line for line in read_metrics(run.directory) if "eval/mean" not in line)
    return [line | {"steps_per_second": None} for line in lines]


def smoke(recipe="der", **settings):
    config = resolve(recipe, preset="smoke", settings={"env.id": "Catch", **settings})
    return config, inspect_env(config.env)


@pytest.mark.slow
def test_atari_weights_are_identical_wherever_the_roles_run(train):
    experiment = {"env": "Pong", "envs": 8, "steps": 243, "eval_episodes": 1}
    experiment["settings"] = {"env.frame_size": 44, "env.max_episode_frames": 400}
    inline = train("psrl", **experiment)
    for placement in (ONE_OF_EACH, TWO_OF_EACH):
        run = train("psrl", **experiment, **placement)
        assert digest(run) == digest(inline)
        assert run.summary["score"] == inline.summary["score"]
        assert (run.summary["steps"], run.summary["updates"]) == (243, 2 * 43)
    assert digest(train("psrl", **experiment, seed=1)) != digest(inline)


@pytest.mark.slow
def test_lag_wrapped_replay_delays_and_evaluations_change_nothing(train):
    settings = {"lag": 2, "steps_per_round": 3, "agent.updates_per_step": 0.25}
    settings |= {"env.frame_size": 44}
    settings |= {"replay": {"capacity": 120, "warmup_steps": 96, "prefetch": 2}}
    experiment = {"envs": 8, "steps": 605, "settings": settings}
    inline = train("psrl", **experiment)
    others = [
        train("psrl", **experiment, collectors=3, shards=5, eval_every=70),
        train("psrl", **experiment, env="scripted:SlowCatch-v0", **ONE_OF_EACH),
        train("psrl", **experiment, env="scripted:SlowCatch-v0", **TWO_OF_EACH, eval_every=250),
    ]
    for run in others:
        assert digest(run) == digest(inline)
        assert learning_curve(run) == learning_curve(inline)
    assert max(line["weight_lag"] for line in learning_curve(inline)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "address"), [("ppo", "local"), ("tempal", None)])
def test_on_policy_weights_are_identical_inline_and_in_processes(train, recipe, address):
    experiment = {"env": "Breakout", "steps": 403, "eval_episodes": 1}
    experiment["settings"] = {"env.frame_size": 44}
    inline = train(recipe, **experiment)
    apart = train(recipe, **experiment, **TWO_OF_EACH, address=address)
    assert digest(apart) == digest(inline)
    assert learning_curve(apart) == learning_curve(inline)
    assert digest(train(recipe, **experiment, seed=1)) != digest(inline)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "env", "address"),
    [
        ("planet", "Reach", None),
        ("dreamer", "Reach", None),
        ("dreamerv3", "Catch", "local"),
        ("simple", "Catch", None),
    ],
)
def test_world_models_are_identical_inline_and_in_processes(train, recipe, env, address):
    """Replay wraps, and DreamerV3 writes its states back while later rounds are being stored."""
    settings = {"lag": 1, "envs_per_group": 1, "replay.capacity": 128}
    settings |= {} if recipe == "simple" else {"replay.warmup_steps": 96}
    experiment = {"env": env, "envs": 4, "steps": 290, "settings": settings}
    inline = train(recipe, **experiment)
    apart = train(recipe, **experiment, **TWO_OF_EACH, address=address, eval_every=100)
    assert digest(apart) == digest(inline)
    assert learning_curve(apart) == learning_curve(inline)
    assert apart.summary["score"] == inline.summary["score"]


@pytest.mark.slow
def test_tempal_with_lag_and_a_smaller_last_group_is_the_same_anywhere(train):
    settings = {"lag": 2, "steps_per_round": 4, "tempal": {"rollouts": 2, "random_steps": 50}}
    experiment = {"env": "scripted:SlowCatch-v0", "envs": 6, "steps": 500, "settings": settings}
    inline = train("tempal", **experiment, collectors=1)
    apart = train("tempal", **experiment, **TWO_OF_EACH, eval_every=60)
    assert digest(apart) == digest(inline)
    assert learning_curve(apart) == learning_curve(inline)


@pytest.mark.parametrize("collectors", [1, 4])
def test_the_replay_ratio_is_exact(collectors):
    config, spec = smoke(**{"envs": 4, "steps": 210, "agent.updates_per_step": 2})
    plan = make_plan(config, spec, Placement(collectors=collectors, threads=1))
    with inline_runtime() as runtime:
        workers = Workers(runtime, config, spec, plan)
        list(run_rounds(config, workers))
    optimizer = workers.learner.target._agent.optimizer
    assert {int(state["step"]) for state in optimizer.state.values()} == {20}


def test_fractions_of_an_update_carry_over_and_the_last_round_is_cut():
    config, _ = smoke(**{"envs": 3, "steps": 232, "agent.updates_per_step": 0.1})
    assert [round_.stop for round_ in rounds(config) if round_.updates] == [210, 222, 231]
    assert list(rounds(config))[-1] == (231, 232, 0)
    assert config.stream_lengths(232).tolist() == [78, 77, 77]


@pytest.mark.parametrize(("lag", "versions"), [(0, [0, 0, 1, 2, 3]), (2, [0, 0, 0, 0, 1])])
def test_collectors_play_the_learners_weights_exactly_lag_rounds_old(lag, versions):
    config, spec = smoke(
        **{"lag": lag, "steps": 25, "steps_per_round": 5, "replay.warmup_steps": 5}
    )
    with inline_runtime() as runtime:
        workers = Workers(runtime, config, spec, make_plan(config, spec, Placement(threads=1)))
        (shard,), (collector,) = workers.shards.values(), workers.collectors.values()
        policy, played, digests = workers.learner.target._agent.policy, {}, []
        act = collector.target._policy.act
        collector.target._policy.act = lambda *inputs: (
            played.update(snapshot(collector.target._policy)) or act(*inputs)
        )
        train = workers.learner.target.train
        workers.learner.target.train = lambda *inputs: (
            digests.append(sha256(snapshot(policy))) or train(*inputs)
        )
        finished = list(run_rounds(config, workers))
    assert [round_.collected[0].version for round_ in finished] == versions
    stored = decode(shard.call("export", 0, range(25)).result())
    assert stored.version[::5].tolist() == versions
    assert sha256(played) == digests[versions[-1]]


def test_the_first_action_already_follows_the_given_weights():
    config, spec = smoke(**{"agent.epsilon_start": 0})
    arrays = snapshot(build_policy(config, spec))
    arrays = {name: array * (name == "support") for name, array in arrays.items()}
    for action in range(3):
        best = np.eye(3 * 51, dtype=np.float32)[action * 51 + 50] * 9
        weights = Weights(0, arrays | {"head.advantage.output.bias": best})
        (chunk,) = Collector(config, spec, range(1)).collect(weights, 1)[0]
        assert chunk.actions.tolist() == [action]


def test_no_two_environments_of_two_seeds_share_a_random_stream():
    balls, actions = set(), set()
    for seed in (0, 1):
        config, spec = smoke("psrl", seed=seed, envs=4)
        weights = Weights(0, snapshot(build_policy(config, spec)))
        for chunk in Collector(config, spec, range(4)).collect(weights, 200)[0]:
            balls.add(chunk.frames[:, 0, 0].tobytes())
            actions.add(chunk.actions.tobytes())
    assert (len(balls), len(actions)) == (8, 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["psrl with Rainbow, cameras, mask", "ppo with an LSTM, codes, MultiDiscrete, mask"]
)
def test_records_masks_memory_and_a_function_cross_processes_unchanged(train, name):
    recipe, settings = CASES[name]
    settings = {key: value for key, value in settings.items() if key != "env.id"}
    settings["envs_per_group"] = 1 if "envs" in settings else 4
    experiment = {"env": lambda **kwargs: Sampled(**kwargs), "settings": settings}
    inline, apart = train(recipe, **experiment), train(recipe, **experiment, **TWO_OF_EACH)
    assert digest(apart) == digest(inline)
    assert apart.summary["score"] == inline.summary["score"]
