"""Callbacks: what they are told, how they end a run, and that they never change it."""

import json
import random
import runpy
import time
from pathlib import Path

import numpy as np
import optuna
import pytest
import torch

import rl_cluster
from conftest import read_metrics
from rl_learner import Learner
from rl_repr import ConfigError
from rl_repr.runs.checkpoint import Checkpoint, load_newest
from stored_runs import HERE

RUN = Path("run")
SMALL = {"env.frame_size": 36, "replay.warmup_steps": 20, "log_every": 10}
SHORT = {"steps": 40, "eval_episodes": 1, "settings": SMALL}
HOOKS = ["on_log", "on_evaluation", "on_checkpoint"]


def stored_summary():
    return json.loads((RUN / "summary.json").read_text())


def test_they_see_every_line_score_and_checkpoint_and_cannot_change_the_weights(train):
    logs, scores, checkpoints, draws = [], [], [], []

    def meddle(event):
        logs.append(dict(event.metrics))
        draws.append((torch.rand(1).item(), np.random.rand(), random.random()))
        torch.set_grad_enabled(False)
        event.metrics.clear()

    def note_score(event):
        scores.append((event.steps, event.score["mean"]))
        event.score["mean"] = 99

    run = train(
        "drq",
        **SHORT,
        eval_every=20,
        checkpoint_every=30,
        on_log=meddle,
        on_evaluation=note_score,
        on_checkpoint=lambda event: checkpoints.append(Checkpoint(event.checkpoint).state["steps"]),
    )
    lines = read_metrics(run.directory)
    assert logs == [line for line in lines if "eval/mean" not in line]
    assert scores == [(line["steps"], line["eval/mean"]) for line in lines if "eval/mean" in line]
    assert ([steps for steps, _ in scores], checkpoints) == ([20, 40], [0, 30, 40])
    assert len(set(draws)) == 4
    plain = train("drq", **SHORT).summary
    assert [run.summary[key] for key in ("weights_sha256", "score")] == [
        plain[key] for key in ("weights_sha256", "score")
    ]
    assert plain["best"] is None


@pytest.mark.parametrize("hook", HOOKS)
def test_a_stopped_run_has_no_score_and_resumes_from_where_it_stopped(train, hook):
    def stop(event):
        if event.steps >= 30:
            event.stop()

    run = train(**SHORT, out=RUN, eval_every=30, checkpoint_every=15, **{hook: stop})
    assert run.summary == stored_summary()
    assert (run.summary["status"], run.summary["steps"], run.summary["score"]) == (
        "stopped",
        30,
        None,
    )
    assert load_newest(RUN / "checkpoints").state["steps"] == 30

    # This time it asks when no steps are left, so the run finishes.
    resumed = rl_cluster.resume(RUN, **HERE, **{hook: lambda one: one.steps == 40 and one.stop()})
    assert (resumed.summary["status"], resumed.summary["updates"]) == ("finished", 20)
    assert resumed.summary["resumes"] == [{"steps": 30, "steps_lost": 0}]


@pytest.mark.parametrize(
    ("hook", "at", "saved"),
    [("on_log", 30, 32), ("on_evaluation", 40, 40), ("on_checkpoint", 0, 0)],
)
def test_an_error_is_raised_once_the_rounds_under_way_are_saved(train, hook, at, saved):
    def fail(event):
        if event.steps == at:
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        train(**SHORT | {"settings": SMALL | {"lag": 1}}, out=RUN, **{hook: fail})
    summary = stored_summary()
    assert (summary["status"], summary["score"], summary["restarts"]) == ("failed", None, 0)
    assert summary["checkpoint"]["steps"] == summary["steps"] == saved
    assert rl_cluster.resume(RUN, **HERE).summary["status"] == "finished"


def test_steps_that_a_rollback_repeats_are_reported_once(train, monkeypatch):
    original, faults, logged, evaluated = Learner.train, [MemoryError()], [], []

    def fail_once(self, steps, *rest):
        if steps == 35 and faults:
            raise faults.pop()
        return original(self, steps, *rest)

    monkeypatch.setattr(Learner, "train", fail_once)
    run = train(
        **SHORT,
        eval_every=30,
        on_log=lambda event: logged.append(event.steps),
        on_evaluation=lambda event: evaluated.append(event.steps),
    )
    assert run.summary["faults"][0]["steps_lost"] == 34
    assert (logged, evaluated) == ([10, 20, 30, 40], [30, 40])


@pytest.mark.slow
def test_a_callback_may_take_longer_than_the_patience_and_then_stop_the_run(train):
    def dawdle(event):
        if event.steps == 20:
            time.sleep(7)
        if event.steps == 30:
            event.stop()

    settings = SMALL | {"lag": 1}
    run = train(**SHORT | {"settings": settings}, inline=False, patience=6, on_log=dawdle)
    assert (run.summary["status"], run.summary["steps"], run.summary["restarts"]) == (
        "stopped",
        32,
        0,
    )


async def later(event): ...


@pytest.mark.parametrize("wrong", [[print], lambda: None, later])
def test_what_could_not_be_called_is_refused_before_the_run_starts(train, wrong):
    with pytest.raises(ConfigError, match=r"^on_evaluation "):
        train(out=RUN, on_evaluation=wrong)
    assert not RUN.exists()


@pytest.mark.slow
def test_the_optuna_example_completes_one_trial_and_prunes_another():
    objective = runpy.run_path(Path(__file__).parents[3] / "examples/tune.py")["objective"]
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.NopPruner())
    study.optimize(objective, n_trials=1)
    study.pruner = optuna.pruners.ThresholdPruner(lower=11)  # no game of Catch scores that much
    study.optimize(objective, n_trials=1)

    complete, pruned = study.trials
    assert complete.value == complete.intermediate_values[300]
    assert (pruned.state.name, len(pruned.intermediate_values)) == ("PRUNED", 1)
    runs = {run["status"]: run["steps"] for run in rl_cluster.status()}
    assert runs == {"finished": 300, "failed": pruned.last_step}
