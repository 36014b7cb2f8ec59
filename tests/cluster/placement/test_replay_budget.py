"""Replay is as large as the budget can fill, and that changes no result."""

import numpy as np
import pytest

import rl_cluster
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import make_plan
from rl_replay import PriorityIndex
from rl_repr import ConfigError
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.recipes.resolution import resolve
from scripted import SIZE
from stored_runs import HERE, contents

SMALL = {"env.frame_size": SIZE, "replay.warmup_steps": 21, "envs": 3, "replay.beta_steps": 30}


def test_sac_is_checked_against_what_its_budget_fills(monkeypatch):
    def plan(**settings):
        config = resolve("sac", settings={"env.id": "cartpole-swingup", **settings})
        return make_plan(config, EnvSpec((3, 84, 84), 1, continuous=True), Placement())

    monkeypatch.setattr("rl_cluster.placement.plan.memory_limit", lambda: 8 * 10**9)
    assert plan().replay_bytes == pytest.approx(62_500 * 3 * 84 * 84, rel=0.01)
    with pytest.raises(ConfigError, match=r"21\.2 GB, but this machine has 8\.0 GB"):
        plan(steps=10**7)


def test_an_extension_is_checked_again(train, monkeypatch):
    run = train(steps=6, settings=SMALL | {"replay.capacity": 10**12}).directory
    monkeypatch.setattr("rl_cluster.placement.plan.memory_limit", lambda: 10**9)
    before = contents(run)
    with pytest.raises(ConfigError, match=r"Lower replay\.capacity or --steps"):
        rl_cluster.resume(run, steps=10**8, **HERE)
    assert contents(run) == before


def test_weights_are_those_of_a_replay_of_the_whole_capacity(train, monkeypatch):
    def first_and_extended():
        run = train(steps=31, settings=SMALL | {"replay.capacity": 45})
        extended = [rl_cluster.resume(run.directory, steps=steps, **HERE) for steps in (38, 60)]
        return [one.summary["weights_sha256"] for one in (run, *extended)]

    fitted = first_and_extended()
    monkeypatch.setattr(RunConfig, "capacity_per_env", 15)
    assert first_and_extended() == fitted


@pytest.mark.parametrize(("saved", "restored"), [(50, 10), (10, 50)])
def test_priorities_move_to_another_capacity(saved, restored):
    def index(capacity):
        rng = np.random.default_rng(0)
        return PriorityIndex(envs=3, capacity=capacity, clip_steps=2, exponent=1, rng=rng)

    old, new = index(saved), index(restored)
    old.advance(np.array([10, 10, 9]))
    old.update(old.draw(20, 1), np.arange(1.0, 21))
    new.restore(old.state())
    np.testing.assert_equal(vars(new.draw(99, 1)), vars(old.draw(99, 1)))

    old.advance(np.array([11, 10, 10]))
    with pytest.raises(ValueError, match="cannot move"):
        index(restored).restore(old.state())
