"""A run keeps the precision that it began with, and the learner's notices reach the user."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import rl_cluster
from rl_learner import Learner
from rl_repr import ConfigError
from stored_runs import HERE, contents, edit_summary, released_run

AUTO = {"precision": "auto", "env.frame_size": 36, "replay.warmup_steps": 8}


@pytest.fixture
def native_bf16(monkeypatch):
    return lambda has: monkeypatch.setattr("rl_repr.compute.hardware.has_bf16", lambda device: has)


def precision(run):
    return run.summary["placement"]["roles"]["learner"]["precision"]


def spoil_first_update(monkeypatch, then):
    train, calls = Learner.train, []

    def spoilt(*arguments):
        calls.append(None)
        if len(calls) == 1:
            then()
            raise MemoryError
        return train(*arguments)

    monkeypatch.setattr(Learner, "train", spoilt)


def test_a_better_cpu_changes_nothing_until_it_is_asked_to(train, native_bf16):
    native_bf16(False)
    run = train(steps=4, settings=AUTO).directory
    (run / "summary.json").unlink()  # the checkpoint has the record
    native_bf16(True)
    assert precision(rl_cluster.resume(run, steps=5, **HERE)) == "fp32"
    assert precision(rl_cluster.resume(run, steps=6, precision="auto", **HERE)) == "bf16"
    assert "precision: auto" in (run / "config.yaml").read_text()


@pytest.mark.parametrize(("setting", "used"), [("auto", "bf16"), ("bf16", "bf16"), (None, "tf32")])
def test_hardware_that_lacks_it_is_refused_with_a_way_on(train, native_bf16, cli, setting, used):
    native_bf16(True)
    if used == "bf16":
        settings = AUTO | {"precision": setting, "replay.warmup_steps": 48}
        run = train(steps=48, settings=settings).directory
    else:  # the release recorded the precision only in the summary
        run = released_run("der", "run")
        edit_summary(run, placement={"roles": {"learner": {"device": "cuda", "precision": used}}})
    native_bf16(used == "tf32")
    before, resume = contents(run), ("resume", run, "--inline", "--device", "cpu", "--steps")

    refused = cli(*resume, 49)

    assert (refused.returncode, contents(run)) == (2, before)
    assert f"trains in {used}" in refused.stderr
    assert cli(*resume, 49, "--precision", "fp32").returncode == 0
    later = rl_cluster.resume(run, steps=50, **HERE)
    assert [one["precision"] for one in later.summary["earlier_learners"]] == [used, "fp32"]
    assert precision(later) == "fp32"


def test_a_rollback_keeps_it_or_stops(train, native_bf16, monkeypatch):
    native_bf16(False)
    spoil_first_update(monkeypatch, lambda: native_bf16(True))
    run = train(steps=10, settings=AUTO)
    assert (run.summary["restarts"], precision(run)) == (1, "fp32")

    spoil_first_update(monkeypatch, lambda: native_bf16(False))
    with pytest.raises(ConfigError, match="resume --precision fp32"):
        train(steps=10, settings=AUTO, out="run")
    assert rl_cluster.resume("run", precision="fp32", **HERE).summary["status"] == "finished"


def test_a_learners_notice_is_shown_once_and_recorded(cli, monkeypatch):
    train = Learner.train

    def noticing(*arguments):
        weights, trained = train(*arguments)
        return weights, replace(trained, notices=("Going on eagerly.",))

    monkeypatch.setattr(Learner, "train", noticing)
    flags = "der --env Catch --preset smoke --steps 12 --inline --threads 1 --out run"
    result = cli("train", *flags.split(), "replay.warmup_steps=8", "steps_per_round=1")
    assert result.stderr.count("Warning: Going on eagerly.") == 1
    assert json.loads(Path("run/summary.json").read_text())["notices"] == ["Going on eagerly."]
