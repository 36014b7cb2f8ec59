"""What a checkpoint holds, and going on from one."""

import json
import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rl_cluster
from conftest import read_metrics
from loops import run_rounds
from rl_cluster.driver import replay_files, saving
from rl_cluster.driver.checkpoints import Checkpoints
from rl_cluster.driver.schedule import START, Position
from rl_cluster.driver.workers import Workers
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import make_plan
from rl_cluster.runtimes.inline import inline_runtime
from rl_repr import ConfigError
from rl_repr.envs import inspect_env
from rl_repr.recipes import schema
from rl_repr.recipes.resolution import resolve
from rl_repr.runs.checkpoint import Checkpoint, load_newest, newest_first, save
from scripted import SIZE, read
from stored_runs import HERE, edit_summary, stored

WRAPPED = {"replay.capacity": 90, "replay.warmup_steps": 60, "steps": 130}
WRAPPED |= {"agent.updates_per_step": 0.1}
SMALL = {"env.frame_size": 44, "envs": 3}
OWN_STEP = {"objectives.curl.learning_rate": 1e-3, "objectives.spr": {}}


def newest(directory):
    return load_newest(Path(directory, "checkpoints"))


def ten_updates(workers, config):
    """Every array that the learner holds afterwards."""
    workers.learner.call("train", config.steps, 10).result()
    if config.agent.kind == "tempal":
        workers.learner.call("pretrain", "pretrain", config.steps // 2, 2).result()
    return workers.learner.call("save").result()


def workers_on(runtime, config, **placement):
    spec = inspect_env(config.env)
    placement = Placement(**{"threads": 1, "device": "cpu"} | placement)
    return Workers(runtime, config, spec, make_plan(config, spec, placement))


@pytest.mark.parametrize(
    ("recipe", "env", "settings"),
    [
        ("psrl", "Catch", SMALL | WRAPPED),
        ("der", "Catch", SMALL | WRAPPED | OWN_STEP | {"replay.prefetch": 3}),
        ("psrl", "Reach", WRAPPED | {"envs": 3, "steps": 131, "augmentation": "crop"}),
        ("sac-ae", "Reach", WRAPPED | {"envs": 3}),
        ("sac-state", "gymnasium:Pendulum-v1", WRAPPED | {"envs": 3}),
        ("tempal", "Catch", SMALL | {"steps": 192, "agent.epochs": 10, "lag": 1}),
    ],
)
def test_ten_updates_after_saving_and_loading_equal_those_without(
    recipe, env, settings, monkeypatch
):
    monkeypatch.setattr(replay_files, "_PIECE_BYTES", 100_000)
    config = resolve(recipe, preset="smoke", settings={"env.id": env} | settings)
    with inline_runtime() as runtime:
        workers = workers_on(runtime, config, shards=2)
        # Played without lag, the last rollout is young enough to be learnt from once more.
        monkeypatch.setattr(workers, "_config", config.model_copy(update={"lag": 0}))
        list(run_rounds(config, workers))
        made = {"updates": config.updates_by(config.steps)}
        _, files = saving.snapshot(workers, config, Position(config.steps), made, {})
        save(Path("checkpoints/step-1"), files, keep=1)
        before, expected = workers.learner.call("save").result(), ten_updates(workers, config)

        again = schema.validate(newest(".").state["settings"])
        other = workers_on(runtime, again, shards=3)
        saving.restore(other, again, newest("."))
        np.testing.assert_equal(other.learner.call("save").result(), before)
        np.testing.assert_equal(ten_updates(other, again), expected)
    assert any((before[0][name] != array).any() for name, array in expected[0].items())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("first", "then"), [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")])
def test_a_run_resumes_on_another_device(train, first, then):
    run = train("psrl", steps=220, device=first)
    assert (
        rl_cluster.resume(run.directory, steps=240, **HERE | {"device": then}).summary["updates"]
        == 80
    )


@pytest.mark.parametrize("recipe", ["der", pytest.param("tempal", marks=pytest.mark.slow)])
def test_a_resumed_runs_metrics_equal_an_unbroken_ones(train, recipe):
    settings = {
        "env.frame_size": SIZE,
        "steps_per_round": 4,
        "checkpoint.keep": 99,
        "log_every": 24,
    }
    experiment = {"env": "Catch", "envs": 2, "steps": 256, "eval_every": 112}
    whole = train(recipe, **experiment, checkpoint_every=56, settings=settings)
    for back in (1, 3):
        shutil.copytree(whole.directory, moved := Path(f"moved {back}"))
        for path in newest_first(moved / "checkpoints")[:back]:
            shutil.rmtree(path)
        edit_summary(moved, status="running")

        run = rl_cluster.resume(moved, shards=2, **HERE)

        assert run.summary["weights_sha256"] == whole.summary["weights_sha256"]
        ours, theirs = (
            [line | {"steps_per_second": 0} for line in read_metrics(one.directory)]
            for one in (run, whole)
        )
        assert ours == theirs
        events = EventAccumulator(str(moved)).Reload().Scalars("frames")
        assert [event.step for event in events] == [
            line["steps"] for line in ours if "pretraining/loss" not in line
        ]
        assert (moved / "metrics-lost.jsonl").read_text().count("\n") > 1


def test_pretraining_goes_on_from_the_slice_that_was_saved(train, monkeypatch):
    monkeypatch.setattr("rl_repr.agents.tempal.config._PAIRS_PER_SLICE", 96)
    monkeypatch.setattr("rl_cluster.driver.checkpoints._LEAST_SECONDS_BETWEEN", 0)
    monkeypatch.setattr("rl_cluster.driver.checkpoints._SHARE_OF_TIME", math.inf)
    whole = train(
        "tempal",
        steps=128,
        checkpoint_every=1000,
        settings={"checkpoint.keep": 9, "env.frame_size": SIZE},
    )
    paths = newest_first(whole.directory / "checkpoints")
    assert [Checkpoint(path).state["pretrained"] for path in paths] == [8, 6, 3, 0]
    for path in paths[:2]:
        shutil.rmtree(path)
    (whole.directory / "summary.json").unlink()

    run = rl_cluster.resume(whole.directory, **HERE)

    assert run.summary["weights_sha256"] == whole.summary["weights_sha256"]
    assert [line.get("pretraining/updates") for line in read_metrics(run.directory)][-4:] == [
        3,
        6,
        8,
        None,
    ]


@pytest.mark.parametrize(("recipe", "updates"), [("der", 100), ("ppo", 300 // 24 * 3)])
def test_a_larger_budget_completes_the_cut_round_and_goes_on_with_the_games(train, recipe, updates):
    settings = {"env.frame_size": SIZE, "steps_per_round": 8, "lag": 1}
    settings |= {"env.max_episode_frames": 120}  # so that evaluations are short
    first = train(recipe, env="scripted:Long-v0", envs=3, steps=230, settings=settings)

    run = rl_cluster.resume(first.directory, steps=300, **HERE)

    assert (run.summary["steps"], run.summary["updates"]) == (300, updates)
    assert run.summary["resumes"] == [{"steps": 230, "steps_lost": 0}]
    assert resolve(run.directory / "config.yaml").steps == 300
    for chunk, length in zip(stored(newest(run.directory)), (77, 77, 76), strict=True):
        cut, shown = length - chunk.first_step, read(chunk.frames)
        assert shown[cut - 1 :, 2].tolist() == list(range(length, 101))
        assert chunk.ages[cut - 1 :].tolist() == list(range(length - 1, 100))


def test_a_larger_budget_does_not_turn_betas_schedule_back(train):
    run = train(steps=210, settings={"env.frame_size": SIZE})
    rl_cluster.resume(run.directory, steps=220, **HERE)
    shutil.rmtree(newest(run.directory).path)  # as if it was killed before saving again
    edit_summary(run.directory, status="running")
    assert rl_cluster.resume(run.directory, **HERE).summary["steps"] == 220
    config = schema.validate(newest(run.directory).state["settings"])
    assert [config.beta(steps) for steps in (205, 210, 215)] == pytest.approx([0.7, 1, 1])


def test_without_saved_replay_the_restored_policy_refills_it_first(train, cli):
    settings = {"replay.saved": False, "replay.warmup_steps": 40, "log_every": 10}
    settings |= {"env.frame_size": SIZE, "agent.updates_per_step": 2}
    first = train(steps=60, settings=settings)
    assert stored(newest(first.directory)) == []

    result = cli("resume", first.directory, "--steps", 110, "--inline", "--threads", 1)

    assert "Replay was not saved" in result.stderr
    updates = {line["steps"]: line["updates"] for line in read_metrics(first.directory)}
    assert [updates[steps] for steps in (60, 100, 110)] == [40, 40, 60]


@pytest.fixture(scope="module")
def saved_often(train):
    return train(steps=240, checkpoint_every=10, settings={"env.frame_size": SIZE})


@pytest.fixture
def run(saved_often):
    return Path(shutil.copytree(saved_often.directory, "run"))


def test_the_last_three_are_kept_in_open_formats_and_change_nothing(saved_often, train):
    paths = newest_first(saved_often.directory / "checkpoints")
    assert [int(path.name[5:]) for path in paths] == [240, 230, 220]
    assert {file.suffix for file in paths[0].iterdir()} == {".json", ".safetensors", ".arrow"}
    plain = train(steps=240, settings={"env.frame_size": SIZE})
    assert plain.summary["weights_sha256"] == saved_often.summary["weights_sha256"]


@pytest.mark.parametrize("pattern", ["manifest.json", "state.json", "learner.*", "replay-*"])
@pytest.mark.parametrize("harm", ["truncate", "flip", "remove"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before_with_a_warning(run, cli, pattern, harm):
    (file,) = newest(run).path.glob(pattern)
    data = bytearray(file.read_bytes())
    data[-20] ^= 1
    file.write_bytes(data if harm == "flip" else data[:50])
    if harm == "remove":
        file.unlink()

    result = cli("resume", run, "--inline", "--threads", 1, "--json")

    assert "is damaged" in result.stderr.partition("Warning")[2]
    summary = json.loads(result.stdout)
    assert (summary["steps"], summary["updates"]) == (240, 40)
    assert summary["resumes"] == [{"steps": 230, "steps_lost": 10}]
    assert (run / "checkpoints/damaged-step-000000000240").exists()


def test_a_finished_run_is_left_as_it_is(run):
    before = (run / "summary.json").read_text()
    assert rl_cluster.resume(run, **HERE).summary == json.loads(before)
    assert (run / "summary.json").read_text() == before


def test_a_checkpoint_alone_is_enough(run):
    shutil.copytree(newest(run).path, "elsewhere/checkpoints/step-000000000240")
    assert rl_cluster.resume("elsewhere", steps=250, **HERE).summary["updates"] == 50


def test_what_cannot_be_resumed_is_refused_and_left_alone(run):
    def refused(cause, **arguments):
        files = {file: file.read_bytes() for file in run.rglob("*.*") if file.is_file()}
        with pytest.raises(ConfigError, match=cause):
            rl_cluster.resume(**{"directory": run, "steps": 250} | HERE | arguments)
        assert {file: file.read_bytes() for file in files} == files

    refused("holds no run", directory="nowhere")
    refused("below the 240 steps already taken", steps=100)

    settings = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(settings.replace("n_step: 3", "n_step: 4"))
    refused("sets agent.n_step to 4")
    (run / "config.yaml").write_text(settings)

    manifest = newest(run).path / "manifest.json"
    manifest.write_text('{"format": 99}')
    refused("has format 99.*Upgrade")
    manifest.write_text('{"format": 1}')
    refused("has format 1, and this version reads formats 2")
    for path in newest_first(run / "checkpoints"):
        (path / "manifest.json").unlink()
    refused("No checkpoint is whole")


def test_the_default_interval_is_a_hundred_times_the_last_cost_and_two_minutes_at_least(
    monkeypatch,
):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    config = resolve("der", settings={"env": "Catch"})
    checkpoints = Checkpoints(config, None, SimpleNamespace(position=START), beside=False)
    for cost, wait in ((0.1, 120), (9, 900)):
        checkpoints.count_from(START, cost)
        now[0] += wait - 1
        assert checkpoints.due_at() > config.steps
        now[0] += 1
        assert checkpoints.due_at() == 0
