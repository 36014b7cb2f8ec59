"""Environments that draw from the global generators, or are loose with Gymnasium's interface."""

import json
import random
import sys
import time
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import rl_cluster
from conftest import run_command
from rl_cluster.api.check import checked_spec
from rl_repr import ConfigError
from rl_repr.envs import EnvConfig, make_env
from rl_repr.envs.group import EnvGroup
from rl_repr.envs.standalone import StandaloneEnv
from rl_repr.recipes.resolution import resolve
from unusual import Loose, Showing, draws, register

GLOBAL = EnvConfig(id="unusual:Global-v0", frame_size=12)
SMALL = {"env.frame_size": 40, "replay.warmup_steps": 20}


def rewards(seeds, config=GLOBAL, between=lambda: None, **options):
    """[envs, 20], over several games."""
    with closing(EnvGroup(config, seeds, **options)) as group:
        rows = range(len(seeds))
        steps = [between() or group.step_together(rows, [0] * len(seeds)) for _ in range(20)]
    return [[step[row].reward for step in steps] for row in rows]


def test_an_environments_draws_depend_on_its_seed_alone():
    together = rewards([1, 2])
    assert together == [*rewards([1]), *rewards([2], between=lambda: draws() and None)]
    assert len({*together[0], *together[1]}) == 40
    made = [make_env(GLOBAL, seed=seed).own._env.unwrapped.made_with for seed in (1, 1, 2)]
    assert made[0] == made[1] != made[2]

    alone = StandaloneEnv(GLOBAL)
    alone.reset(seed=2)
    assert alone.step(0)[1] == together[1][0]


def test_filming_changes_no_game():
    states = EnvConfig(id=GLOBAL.id, observation="state")
    assert rewards([1], states, camera=lambda _: None) == rewards([1], states)


def test_the_callers_generators_are_left_as_they_were(monkeypatch):
    def next_draws(work):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        draws()  # which leaves a spare normal number in two of them
        work()
        return draws(), draws()

    def fail():
        env = make_env(EnvConfig(id=register(monkeypatch, lambda: Loose(lambda *_: draws() / 0))))
        env.reset(0)
        with pytest.raises(ZeroDivisionError):
            env.step(0)

    assert next_draws(lambda: rewards([1, 2])) == next_draws(fail) == next_draws(lambda: None)


def test_draws_at_import_are_the_same_in_every_process(monkeypatch):
    Path("lists_it.py").write_text("import gymnasium\ngymnasium.register('Lazy-v3', 'has_it:Lazy')")
    Path("has_it.py").write_text(
        "import unusual\nLUCK = unusual.draws()\nclass Lazy(unusual.Global):\n"
        "    def __init__(self):\n        self.made_with = LUCK + unusual.draws()"
    )
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def in_a_new_process(seeds):
        try:
            return rewards(seeds, EnvConfig(id="lists_it:Lazy-v3"))
        finally:
            del sys.modules["lists_it"], sys.modules["has_it"], gym.registry["Lazy-v3"]

    assert in_a_new_process([1, 2]) == in_a_new_process([2, 1])[::-1]


@pytest.mark.slow
def test_a_run_with_global_draws_repeats_on_any_placement(train):
    given = {"env": GLOBAL.id, "steps": 40, "envs": 2, "settings": SMALL | {"envs_per_group": 1}}
    first = train(**given)
    other = train(**given, inline=False, collectors=2, eval_every=10).summary
    assert other["weights_sha256"] == first.summary["weights_sha256"]
    assert other["score"] == first.summary["score"]
    assert rl_cluster.evaluate(first.directory, quiet=True) == first.summary["score"]


@pytest.mark.parametrize("wrap", [np.array, list, torch.tensor, lambda x: np.array([x])])
def test_a_single_value_may_come_in_an_array(monkeypatch, wrap):
    def spoil(frame, *_):
        return frame, wrap([2.5]), wrap([False]), wrap([True]), {"lives": wrap([3])}

    env = make_env(EnvConfig(id=register(monkeypatch, lambda: Loose(spoil))))
    env.reset(0)
    assert (*env.step(0)[1:4], env.lives) == (2.5, False, True, 3)


class NoSeed(Showing):
    def reset(self):
        return super().reset()


class NoInfo(Showing):
    def reset(self, **arguments):
        return super().reset(**arguments)[0]


class NoneInfo(Showing):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], None


class Passing(gym.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, info


def paying(reward, **options):
    return lambda: Loose(lambda frame, _, *rest: (frame, reward, *rest), **options)


def four(*step):
    return step[:4]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (paying(None), "None as its reward"),
        (paying(np.ones(2)), "shape (2,) as its reward"),
        (paying([1, 2]), "[1, 2] as its reward"),
        (paying("1"), "'1' as its reward"),
        (lambda: Loose(lambda *step: (*step[:4], None)), "None as its info"),
        (lambda: Loose(lambda *step: (*step[:4], {"lives": "x"})), 'as its info["lives"]'),
        (lambda: Loose(lambda *step: (*step[:2], np.ones(2), *step[3:])), "as its terminated"),
        (lambda: Loose(four), "returned 4 values"),
        (lambda: gym.wrappers.TimeLimit(Loose(four), 9), "expected 5, got 4"),
        (lambda: Passing(Loose(four)), "expected 5, got 4"),
        (lambda: Loose(lambda *_: None), "returned None alone"),
        (NoSeed, "unexpected keyword argument 'seed'"),
        (NoInfo, "shape (12, 12) alone"),
        (lambda: gym.wrappers.FrameStackObservation(NoInfo(), 2), "expected 2"),
        (NoneInfo, "None as its info"),
    ],
)
def test_a_loose_return_is_named_before_workers_start(cli, monkeypatch, make, cause):
    monkeypatch.setattr("rl_cluster.api.start.open_runtime", lambda *_: pytest.fail("it started"))
    env_id = register(monkeypatch, make)
    result = cli("train", "der", "--env", env_id)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert env_id in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize("inline", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_later_loose_return_ends_the_run_without_retries(cli, inline):
    command = "train der --env unusual:Late-v0 --preset smoke --threads 1 --device cpu --out run"
    result = cli(*command.split(), "--inline") if inline else run_command(*command.split())
    assert result.returncode == 2
    assert result.stderr.count("The step of unusual:Late-v0") == 1
    assert "Traceback" not in result.stderr
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["restarts"]) == ("failed", 0)


@pytest.mark.parametrize("fault", [lambda *step: int("x"), lambda *step: four(*None)])
def test_the_environments_own_errors_are_left_to_the_run(monkeypatch, fault):
    config = resolve("der", settings={"env.id": register(monkeypatch, lambda: Loose(fault))})
    checked_spec(config)
    env = make_env(config.env)
    env.reset(0)
    with pytest.raises((ValueError, TypeError)) as raised:
        env.step(0)
    assert not isinstance(raised.value, ConfigError)


def test_the_trial_does_not_hang(monkeypatch):
    def stuck(*_):
        monkeypatch.setattr(Loose, "step", Showing.step)
        time.sleep(60)
        pytest.fail("nothing ended the step")

    env_id = register(monkeypatch, lambda: Loose(stuck))
    monkeypatch.setattr("rl_cluster.faults.watch._SLACK", 1)
    checked_spec(resolve("der", settings={"env.id": env_id}), patience=0.05)


def test_a_step_that_changes_its_action_gets_a_fresh_one_each_time(monkeypatch):
    seen = []

    class Doubling(Showing):
        def step(self, action):
            seen.append(float(action[0]))
            action *= 2
            return super().step(action)

    env_id = register(monkeypatch, lambda: Doubling(actions=gym.spaces.Box(1, 3, (1,))))
    env = make_env(EnvConfig(id=env_id, action_repeat=3, noop_max=1))
    env.reset(0), env.reset()
    chosen, own = np.zeros(1, np.float32), np.full(1, 3, np.float32)
    env.step(chosen), env.step_own(own)
    assert seen == [1, 1, 2, 2, 2, 3, 3, 3]
    assert (chosen[0], own[0]) == (0, 3)
