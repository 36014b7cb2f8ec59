"""Agents that make a few updates, on a fast path or not, and a `Learner` on made-up steps."""

import torch

from pairings import Pairing
from rl_cluster.benchmarking.synthetic import SyntheticReplay
from rl_learner import Learner
from rl_learner.fast_path import FastPath
from rl_repr.agents.tempal.settings import history_settings
from rl_repr.envs import inspect_env
from rl_repr.objectives.registry import BUILT_IN
from rl_repr.recipes.resolution import resolve

EVERYTHING = {f"objectives.{name}": {} for name in BUILT_IN} | {"encoder.fusion": "late"}
EVERYTHING |= {"objectives.spr": {"steps": 2}, "augmentation": "translate+shift+intensity"}
EVERYTHING |= {"objectives.autoencoder": {"learning_rate": 1e-3}}
CASES = {
    "rainbow": ("der", {"agent.target_period": 3}),
    "drq": ("drq", {}),
    "psrl": ("psrl", {}),
    "sac": ("sac", {"agent.target_period": 1}),
    "drqv2": ("drqv2", {}),
    "bbf": ("bbf", {"env.frame_size": 16, "objectives.spr.steps": 2}),
    "ppo": ("ppo", {}),
    "tempal": ("tempal", {}),
    "planet": ("planet", {}),
    "dreamer": ("dreamer", {}),
    "dreamerv3": ("dreamerv3", {"env.frame_size": 16}),
    "simple": ("simple", {"env.frame_size": 16}),
    "rainbow with everything": ("der", EVERYTHING | {"encoder.dropout": 0.1}),
    "sac with everything": ("sac", EVERYTHING | {"agent.views": 2}),
    "dreamerv3 with everything": ("dreamerv3", EVERYTHING),
    "ppo with everything": ("ppo", EVERYTHING),
}


def trained(case, updates, prepare=lambda agent: None, device="cpu"):
    """Each update's results, and the final weights. Every update has a batch of its own."""
    recipe, settings = CASES[case]
    run = Pairing(recipe, settings, steps=40, device=device)
    agent, results = run.agent, []
    prepare(agent)
    for number in range(updates):
        if run.config.agent.sampling == "clips":
            weights = torch.linspace(1 / (number + 1), 1, 8, device=device)
            results.append(agent.update(run.clips(range(number, number + 8)), weights)._asdict())
            continue
        if run.config.agent.sampling == "windows":
            results.append(agent.update(run.windows(seed=number)))
            continue
        if recipe == "simple":
            results.append(
                agent.update_model(run.windows(run.config.agent.window_spec(run.config), number))
            )
        rollout = run.rollout(range(number, number + 16))
        results.append(list(agent.learn(rollout)))
        if history_settings(run.config):
            results.append(agent.align(rollout.frames[1:9].unflatten(0, (4, 2))))
    return results, agent.state_dict()


def kept(case, updates, **parts):
    """`trained` on a fast path, which must pass every trial."""
    paths = []
    found = trained(case, updates, lambda agent: paths.append(FastPath(agent, **parts)))
    assert paths[0].take_notices() == ()
    return found


def make_learner(**settings):
    settings = {"env.id": "Catch", "env.frame_size": 36, "precision": "fp32"} | settings
    config = resolve("der", preset="smoke", settings=settings)
    spec = inspect_env(config.env)
    store = SyntheticReplay(config, spec)
    learner = Learner(config, spec, lambda: store.replay, device="cpu", threads=1)
    return learner, lambda: learner.train(store.steps, 2)[1].notices, store.steps
