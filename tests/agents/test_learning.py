"""Agents learn from pixels, and run on the benchmarks' tasks."""

import math

import pytest
import torch

import rl_cluster
from conftest import read_metrics


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["psrl", "der"])
def test_the_toy_task_is_learnt_within_5000_steps(train, recipe):
    run = train(recipe, preset="cpu", steps=5000)
    assert run.summary["score"]["mean"] >= 9  # of 10; blind play gets 2


def on_three_seeds(*recipes, in_ci=()):
    """Only seed 0 of the recipes `in_ci` is part of `make test-all`."""
    return [
        pytest.param(one, seed, marks=() if one in in_ci and not seed else pytest.mark.long)
        for one in recipes
        for seed in range(3)
    ]


# The shift shrinks with the frames, or it would hide which column the ball is in.
SMALL_CATCH = {"env.frame_size": 40, "augmentation.shift": 2}


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "seed"), on_three_seeds("bbf", "bbf-psrl"))
def test_bbf_learns_catch_across_a_reset(train, recipe, seed):
    settings = SMALL_CATCH | {"resets.every": 1500, "log_every": 100}
    steps = 3000 if recipe == "bbf" else 4400  # PSRL takes longer to recover from the reset
    run = train(recipe, preset="cpu", steps=steps, seed=seed, settings=settings)
    ages = [line.get("schedule/updates_since_reset", 0) for line in read_metrics(run.directory)]
    print(f"{recipe}, seed {seed}: {run.summary['score']['mean']}")
    assert ages[14] > 400 > 100 > ages[15]  # it is reset after step 1,500
    assert run.summary["score"]["mean"] >= 9


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("recipe", "settings", "least"),
    [
        # Its latents are slow to spread apart.
        ("spr", SMALL_CATCH | {"steps": 8000}, 9),
        ("curl", {"env.frame_size": 40, "objectives.curl.margin": 2}, 9),
        ("drq", SMALL_CATCH, 8.5),  # one action in twenty is random in its evaluation
    ],
    ids=["spr", "curl", "drq"],
)
def test_the_baselines_learn_catch(train, recipe, settings, least):
    run = train(recipe, preset="cpu", settings={"steps": 5000} | settings)
    print(f"{recipe}: {run.summary['score']['mean']}")
    assert run.summary["score"]["mean"] >= least


def reach_score(train, recipe="psrl", steps=1500, **arguments):
    """Of about 19; blind play gets 5. The frames are small, to save time."""
    experiment = {"env": "Reach", "preset": "cpu", "steps": steps, "eval_episodes": 50}
    run = train(recipe, **experiment, **arguments, settings={"env.frame_size": 40})
    print(f"{recipe}, {arguments}: {run.summary['score']['mean']}")
    return run.summary["score"]["mean"]


@pytest.mark.slow
def test_psrl_learns_the_continuous_toy_task_from_pixels(train):
    assert reach_score(train) >= 15


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "seed"), on_three_seeds("drqv2"))
def test_drqv2_learns_the_continuous_toy_task(train, recipe, seed):
    assert reach_score(train, recipe, steps=4500, seed=seed) >= 15


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("recipe", ["spr", "curl", "drq"])
def test_the_baselines_learn_the_continuous_toy_task(train, recipe):
    assert reach_score(train, recipe) >= 15


TINY_FRAMES = {"env.frame_size": 16}
# The steps and settings of each run, and the score that it must pass.
WORLD_MODELS = {
    ("planet", "Reach"): (1600, {}, 15),
    ("dreamer", "Reach"): (1800, {}, 15),
    ("dreamerv3", "Reach"): (3600, TINY_FRAMES, 15),
    ("dreamerv3", "Catch"): (4400, TINY_FRAMES, 9),
    ("dreamerv3", "Recall"): (4400, TINY_FRAMES, 9),
    ("simple", "Catch"): (4000, {"env.frame_size": 15}, 9),
}

# docs/explanation/results.md reports these.
KNOWN_MISSES = [(("dreamerv3", "Catch"), 2), (("simple", "Catch"), 2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "seed"), on_three_seeds(*WORLD_MODELS, in_ci=[("dreamer", "Reach")]), ids=str
)
def test_world_models_learn_the_toy_tasks_and_predict_their_frames(train, case, seed):
    (recipe, env), (steps, settings, least) = case, WORLD_MODELS[case]
    experiment = {"preset": "cpu", "steps": steps, "seed": seed, "eval_episodes": 30}
    run = train(recipe, env=env, **experiment, settings=settings)
    errors = rl_cluster.plot(run.directory, steps=400)["errors"]
    model, repeat = (sum(errors[name][:4]) for name in ("model", "repeat"))
    print(f"{case}, seed {seed}: {run.summary['score']['mean']}, errors {model} and {repeat}")
    assert model < repeat or env == "Reach"  # where a good policy soon stands still
    if run.summary["score"]["mean"] < least and (case, seed) in KNOWN_MISSES:
        pytest.xfail(f"it scores {run.summary['score']['mean']:.2f}, and misses its {least}")
    assert run.summary["score"]["mean"] >= least


@pytest.mark.slow
@pytest.mark.long
def test_simple_does_not_learn_catch_from_the_real_steps_alone(train):
    steps, settings, _ = WORLD_MODELS["simple", "Catch"]
    settings = settings | {"agent.model_updates": 1, "agent.simulations": 1}
    run = train("simple", preset="cpu", steps=steps, eval_episodes=30, settings=settings)
    print(f"simple, with next to no simulation: {run.summary['score']['mean']}")
    assert run.summary["score"]["mean"] < 5


def recall_score(train, recipe, **arguments):
    """Of 10, over 500 trials. The frames are small and pretraining short, to save time."""
    settings = {"env.frame_size": 36}
    if recipe == "tempal":
        settings |= {"tempal.random_steps": 2048, "tempal.pretraining_updates": 100}
    experiment = {"env": "Recall", "preset": "cpu", "steps": 50_000, "eval_episodes": 50}
    return train(recipe, **experiment, **arguments, settings=settings).summary["score"]["mean"]


@pytest.mark.slow
def test_tempal_recalls_a_cue_that_plain_ppo_cannot(train):
    assert recall_score(train, "tempal") >= 9
    assert 4 <= recall_score(train, "ppo") <= 6


@pytest.mark.slow
def test_recurrent_ppo_recalls_the_cue(train):
    settings = {"env.frame_size": 36, "agent.recurrent": "lstm"}
    run = train("ppo", env="Recall", preset="cpu", steps=40_000, settings=settings)
    assert run.summary["score"]["mean"] >= 9


@pytest.mark.slow
def test_an_image_and_a_vector_are_learnt_from_together(train):
    settings = {"env.frame_size": 36}
    run = train("ppo", env="CatchByFeel", preset="cpu", steps=30_000, settings=settings)
    assert run.summary["score"]["mean"] >= 9  # of 10; either alone gives 3.3


@pytest.mark.slow
def test_ppo_learns_continuous_actions_from_a_state(train):
    run = train("ppo", env="InvertedPendulum-v5", preset="paper", steps=40_000, eval_episodes=8)
    assert run.summary["score"]["mean"] >= 500  # of 1,000; random play gets about 5


@pytest.mark.slow
def test_ppo_learns_a_task_that_needs_no_memory(train):
    run = train("ppo", preset="cpu", steps=50_000, settings={"env.frame_size": 36})
    assert run.summary["score"]["mean"] >= 9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "env"),
    [(recipe, "Breakout") for recipe in ("psrl", "ppo", "tempal")]
    + [(recipe, "cartpole-swingup") for recipe in ("curl", "sac-state")],
)
def test_every_agent_trains_on_a_real_task_with_eight_environments(train, recipe, env):
    run = train(recipe, env=env, envs=8, steps=216, eval_episodes=1)
    assert (run.summary["status"], run.summary["steps"]) == ("finished", 216)
    assert run.summary["updates"] > 0
    losses = [line["loss/total"] for line in read_metrics(run.directory) if "loss/total" in line]
    assert math.isfinite(losses[-1])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recipe", ["der", "psrl"])
def test_the_toy_task_is_learnt_on_a_gpu(train, recipe):
    run = train(recipe, preset="cpu", steps=5000, device="auto")
    assert run.summary["placement"]["roles"]["learner"]["device"] == "cuda"
    assert run.summary["score"]["mean"] >= 9


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_cue_is_recalled_on_a_gpu(train):
    assert recall_score(train, "tempal", device="cuda") >= 9


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_continuous_toy_task_is_learnt_on_a_gpu(train):
    assert reach_score(train, device="cuda") >= 15
