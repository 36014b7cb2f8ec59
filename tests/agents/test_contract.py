"""What every agent does, whoever wrote it: it acts, updates, saves, resumes and exports."""

import ast
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import rl_cluster
import rl_repr
from conftest import every_recipe, read_metrics
from rl_cluster.benchmarking.synthetic import SyntheticReplay
from rl_learner import Learner
from rl_repr.agents.policy import Exploration, Player
from rl_repr.agents.registry import AGENTS, build_policy
from rl_repr.envs import inspect_env
from rl_repr.errors import ConfigError
from rl_repr.experience import sha256
from rl_repr.recipes.resolution import resolve

ROOT = Path(__file__).parents[2]
HERE = {"inline": True, "device": "cpu", "threads": 1, "quiet": True}
WORLD_MODELS = ("planet", "dreamer", "dreamerv3", "simple")
OWN = [
    ("drq", "Catch", {"agent.type": "dqn:DQN"}),
    ("der", "Catch", {"agent.type": "own_agents:Counting"}),
]
RECIPES = [
    (recipe, "Pendulum-v1" if recipe == "sac-state" else env, {})
    for recipe, env in every_recipe("Catch", "Reach")
]
_ONE_OF_EACH = [
    ("der", "Catch"),
    ("sac", "Reach"),
    ("ppo", "Catch"),
    ("tempal", "Catch"),
    ("drqv2", "Reach"),
    ("planet", "Reach"),
    ("dreamer", "Reach"),
    ("dreamerv3", "Catch"),
    ("simple", "Catch"),
]
ONE_OF_EACH = [case for case in RECIPES if case[:2] in _ONE_OF_EACH] + OWN


def small(recipe, env, settings):
    """Settings for a run of 160 steps that reaches its updates."""
    settings = settings | {"env.id": env, "steps": 160, "eval.episodes": 3}
    config = resolve(recipe, preset="smoke", settings=settings)
    if config.env.observation == "pixels" and recipe not in WORLD_MODELS:
        settings["env.frame_size"] = 24 if "continuous" in config.agent.actions[:1] else 50
    return settings | ({"replay.warmup_steps": 140} if config.agent.sampling != "rollouts" else {})


def name(case):
    return f"{case[2].get('agent.type', case[0])}-{case[1]}"


def cases(fast):
    slow = pytest.mark.slow
    return [pytest.param(x, id=name(x), marks=() if x in fast else slow) for x in RECIPES + OWN]


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def test_the_cases_cover_every_agent():
    kinds = {resolve(recipe, settings={"env": env}).agent.kind for recipe, env, _ in ONE_OF_EACH}
    assert kinds == AGENTS.keys()


@pytest.mark.parametrize("case", cases(ONE_OF_EACH))
def test_it_acts_for_any_number_of_environments_with_a_row_of_state_for_each(case):
    config = resolve(case[0], preset="smoke", settings=small(*case))
    spec, rng = inspect_env(config.env), np.random.default_rng(0)
    policy = build_policy(config, spec)
    policy.version = 0
    for exploration in (None, Exploration(rng, True), Exploration(rng, True, steps=10_000)):
        player = Player(policy, 3, exploration)
        for count, first in ((3, True), (3, False), (2, False)):
            player.keep(list(range(count)))
            stacks = rng.integers(256, size=(count, config.env.frame_stack, *spec.frame_shape))
            actions, extras = player.act(stacks.astype(spec.frame_dtype), np.full(count, first))
            assert {len(x) for x in (actions, *extras.values(), *player.state.values())} == {count}
            if spec.continuous:
                assert actions.shape == (count, spec.actions)
                # PPO learns from its Gaussian's samples as they are, and environments clip them.
                assert abs(actions).max() <= (10 if config.agent.sampling == "rollouts" else 1)
            else:
                assert set(actions) <= set(range(spec.actions))


@pytest.mark.parametrize("case", cases(ONE_OF_EACH))
def test_a_restored_learner_makes_the_very_update_that_the_saved_one_would(case):
    config = resolve(case[0], preset="smoke", settings=small(*case))
    spec = inspect_env(config.env)
    updates = config.updates_by(config.warmup_steps + max(config.round_size, 4))

    def learner():
        torch.manual_seed(0)  # a new policy plays the stored steps
        store = SyntheticReplay(config, spec)
        return Learner(config, spec, lambda: store.replay, device="cpu", threads=1), store.steps

    first, steps = learner()
    initial = sha256(first.weights().arrays)
    first.train(steps, updates)
    networks, arrays, rest = first.save()
    expected = sha256(first.train(steps, updates)[0].arrays)
    assert expected != initial

    second, _ = learner()
    second.restore(networks, arrays, rest | {"steps": steps, "updates": updates})
    assert sha256(second.train(steps, updates)[0].arrays) == expected


@pytest.mark.parametrize("case", cases(ONE_OF_EACH))
def test_a_run_trains_resumes_and_is_scored_again(train, case):
    run = train(case[0], env=None, settings=small(*case))
    assert rl_cluster.evaluate(run.directory, quiet=True) == run.summary["score"]

    longer = rl_cluster.resume(run.directory, steps=192, **HERE)
    config = resolve(run.directory / "config.yaml")
    assert longer.summary["updates"] == config.updates_by(192) > run.summary["updates"]
    assert longer.summary["weights_sha256"] != run.summary["weights_sha256"]
    losses = [line["loss/total"] for line in read_metrics(run.directory) if "loss/total" in line]
    assert losses
    assert all(map(math.isfinite, losses))

    policy = rl_repr.load_policy(run.directory)
    env = policy.make_env()
    assert policy.act(*env.reset(seed=0)) in env.action_space


@pytest.mark.parametrize("case", cases(OWN[1:]))
def test_its_graph_plays_as_its_policy_does(train, case):
    """`export` fails unless onnxruntime takes the policy's own actions."""
    run = train(case[0], env=None, settings=small(*case))
    if case[0] == "planet":
        with pytest.raises(ConfigError, match="plans each action by a random search"):
            rl_cluster.export(run.directory)
        assert not list(run.directory.glob("*.onnx"))
        return
    graph = rl_cluster.export(run.directory)
    carried = graph["inputs"].keys() - {"frame", "first"}
    assert case[0] not in ("dreamer", "dreamerv3") or carried > {"h", "z", "last_action"}
    assert {"action", *(f"next_{name}" for name in carried)} <= graph["outputs"].keys()


def test_no_code_outside_an_agents_folder_names_it():
    """Names in code and in strings that code compares count. Prose does not."""
    agents = re.compile(rf"(?<![a-z])({'|'.join(AGENTS)})(?![a-z])", re.IGNORECASE)
    excused = ("rllib", "analysis", "registry.py", "migration.py", *AGENTS)
    found = []
    for package in ("rl_repr", "actors", "replay", "learner", "cluster"):
        for file in (ROOT / package).rglob("*.py"):
            if set(file.relative_to(ROOT).parts) & set(excused):
                continue
            for node in ast.walk(ast.parse(file.read_bytes())):
                words = [getattr(node, key, None) for key in ("id", "attr", "module", "value")]
                words = [word for word in words if isinstance(word, str) and " " not in word]
                found += [f"{file.name}: {word}" for word in words if agents.search(word)]
    assert found == []
