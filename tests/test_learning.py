"""Agents learn from pixels, and every recipe runs."""

import math

import pytest
import torch

from conftest import read_metrics
from rl_repr.recipes import recipes


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["der", "psrl"])
def test_the_toy_task_is_learnt_within_5000_steps(train, recipe):
    run = train(recipe, preset="cpu", steps=5000, threads=None)
    assert run.summary["score"]["mean"] >= 9  # of 10; blind play gets 2


@pytest.mark.parametrize("recipe", recipes())
def test_every_recipe_trains_on_atari_with_eight_environments(train, recipe):
    run = train(recipe, env="Breakout", envs=8, eval_episodes=1)
    assert (run.summary["status"], run.summary["steps"]) == ("finished", 300)
    assert run.summary["updates"] > 0
    assert math.isfinite(read_metrics(run.directory)[-3]["loss/total"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recipe", ["der", "psrl"])
def test_the_toy_task_is_learnt_on_a_gpu(train, recipe):
    run = train(recipe, preset="cpu", steps=5000, device="auto")
    assert run.summary["placement"]["roles"]["learner"]["device"] == "cuda"
    assert run.summary["score"]["mean"] >= 9
