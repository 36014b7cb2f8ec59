"""`pretrain` is a run like any other, and `train` starts from what it has learnt."""

import json
import shutil
from functools import partial

import numpy as np
import pytest

import rl_cluster
from conftest import every_recipe, read_metrics
from rl_learner import fast_path
from rl_repr.datasets.parquet import ParquetDataset
from rl_repr.errors import ConfigError
from rl_repr.runs.checkpoint import load_newest
from rl_repr.trained.saved_run import SavedRun

SMALL = {"env.frame_size": 48}
HERE = {"inline": True, "device": "cpu", "threads": 1, "quiet": True}


@pytest.fixture(scope="module")
def track(collect):
    return collect(settings=SMALL)


@pytest.fixture(scope="module")
def reach(collect):
    return collect(env="Reach", steps=200)


def networks(directory, step=None):
    return SavedRun(directory, step=step).checkpoint.arrays("networks")


def changed(directory):
    before, after = networks(directory, 0), networks(directory)
    return {name for name in after if not np.array_equal(before[name], after[name])}


@pytest.mark.parametrize(
    ("recipe", "data"),
    [case for case in every_recipe("track", "reach") if case[0] != "sac-state"],
)
def test_every_recipe_pretrains_its_encoder(pretrain, request, recipe, data):
    arguments = {"data": request.getfixturevalue(data), "updates": 2}
    try:
        run = pretrain(recipe, **arguments)
    except ConfigError as error:
        if "nothing to pretrain" not in str(error):
            raise
        run = pretrain(recipe, **arguments, settings={"objectives.alignment": {}})
    encoder = "policy.embedder.conv" if recipe == "tempal" else "policy.encoder."
    assert any(name.startswith(encoder) for name in changed(run.directory))
    assert (run.summary["updates"], run.summary["frames"], run.summary["score"]) == (2, 0, None)
    assert run.summary["placement"]["roles"].keys() == {"learner"}


def test_it_learns_and_logs(pretrain, track):
    settings = {"objectives.psrl.terms": "C", "agent.learning_rate": 1e-3, "log_every": 20}
    settings |= {"encoder.convolutions": "compact", "env.frame_stack": 2}
    lines = read_metrics(pretrain(data=track, updates=120, settings=settings).directory)
    assert [line["updates"] for line in lines] == [20, 40, 60, 80, 100, 120]
    ratios = [line["psrl/photometric_ratio"] for line in lines]  # 1 without a flow
    assert ratios[-1] < min(0.5, ratios[0])


def test_an_objectives_target_network_follows_the_encoder(pretrain, reach):
    run = pretrain("curl", data=reach, updates=1, settings={"agent.encoder_target_rate": 0.5})
    before, after = networks(run.directory, 0), networks(run.directory)
    online, target = (f"{x}encoder.convolutions.0.weight" for x in ("policy.", "target_"))
    moved = after[online] - before[online]
    assert np.abs(moved).max() > 1e-4
    # SAC moves it by that rate at every second update.
    np.testing.assert_allclose(after[target] - before[target], moved / 4, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["spr", "tempal"])
def test_its_update_takes_the_fast_path(pretrain, track, monkeypatch, recipe):
    monkeypatch.setattr(fast_path, "compiled", partial(fast_path.compiled, backend="eager"))
    settings = {"learner.compile": True, "encoder.convolutions": "compact"}
    summary = pretrain(recipe, data=track, settings=settings).summary
    assert summary["placement"]["roles"]["learner"]["path"] == "compiled"
    assert not summary.get("notices")


def test_rewards_change_nothing(pretrain, track, monkeypatch):
    expected, read = pretrain(data=track).summary["weights_sha256"], ParquetDataset.read

    def without_rewards(self, *span):
        rows = read(self, *span)
        return type(rows)(**vars(rows) | {"rewards": rows.rewards * np.nan})

    monkeypatch.setattr(ParquetDataset, "read", without_rewards)
    assert pretrain(data=track).summary["weights_sha256"] == expected


@pytest.mark.parametrize("recipe", ["psrl", "curl", "tempal"])
def test_an_extended_run_has_the_weights_of_an_unbroken_one(pretrain, track, recipe):
    arguments = {"data": track, "settings": {"data.buffer_steps": 256}}
    whole = pretrain(recipe, **arguments, updates=23)
    first = pretrain(recipe, **arguments, updates=7)
    rl_cluster.resume(first.directory, updates=12, **HERE)
    last = pretrain(recipe, **arguments, updates=23, out=first.directory, resume=True)
    assert last.summary["weights_sha256"] == whole.summary["weights_sha256"]
    assert rl_cluster.resume(first.directory, **HERE).summary == last.summary


@pytest.mark.slow
@pytest.mark.parametrize("placement", [{}, {"address": "local"}, {"learners": 2}], ids=str)
def test_the_learner_may_be_anywhere(pretrain, track, placement):
    here, there = pretrain(data=track), pretrain(data=track, inline=False, **placement)
    if "learners" not in placement:
        assert here.summary["weights_sha256"] == there.summary["weights_sha256"]
    losses = [read_metrics(run.directory)[-1]["loss/total"] for run in (here, there)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_a_moved_dataset_is_followed_and_another_is_refused(pretrain, collect, track, tmp_path):
    run = pretrain(data=shutil.copytree(track, tmp_path / "first"))
    (tmp_path / "first").rename(tmp_path / "moved")
    collect(out=tmp_path / "first", seed=1, settings=SMALL)
    with pytest.raises(ConfigError, match="the run began with is not at"):
        rl_cluster.resume(run.directory, updates=5, **HERE)
    assert rl_cluster.resume(run.directory, updates=5, data="moved", **HERE).summary["updates"] == 5
    (tmp_path / "moved").rename(tmp_path / "again")
    assert pretrain(data="again", updates=6, out=run.directory, resume=True).summary["updates"] == 6


@pytest.mark.parametrize("frozen", [True, False])
def test_train_starts_from_its_encoder(pretrain, train, track, frozen):
    source = pretrain(data=track).directory
    settings = SMALL | {"init.run": source, "init.part": "encoder", "init.frozen": frozen}
    run = train("psrl", env="Track", steps=204, seed=1, settings=settings).directory
    encoder = [name for name in networks(source) if name.startswith("policy.encoder.")]
    assert all(np.array_equal(networks(run, 0)[x], networks(source)[x]) for x in encoder)
    assert changed(run).isdisjoint(encoder) == frozen


def test_tempal_reuses_a_pretrained_encoder(pretrain, train, track):
    source = pretrain("tempal", data=track).directory
    settings = SMALL | {"tempal.encoder_from": source, "tempal.frozen": True}
    run = train("tempal", env="Track", steps=64, settings=settings).directory
    name = "policy.embedder.output.weight"
    assert np.array_equal(networks(run)[name], networks(source)[name])
    with pytest.raises(ConfigError, match=r"tempal\.encoder_from"):
        train("tempal", env="Track", settings=SMALL | {"init.run": source, "init.frozen": True})


def test_frames_are_shrunk_and_turned_grey_as_the_environment_would(pretrain, collect, reach):
    seen = {"env.frame_size": 42, "env.grayscale": True}
    config = SavedRun(pretrain(data=reach, settings=seen).directory).config
    converted, direct = (
        ParquetDataset(reach),
        ParquetDataset(collect(env="Reach", steps=200, settings=seen)),
    )
    converted.show_as(config.env)
    assert np.abs(converted.read(0, 99).frames.astype(int) - direct.read(0, 99).frames).mean() < 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["psrl"], "Add --updates"),
        (["psrl", "--updates", 0], "--updates cannot be 0"),
        (["der", "--updates", 1], "nothing to pretrain"),
        (["drqv2", "--updates", 1], "has discrete actions"),
        (["psrl", "--updates", 1, "env.frame_size=84"], "48×48 pixels, not 84×84"),
        (["psrl", "--updates", 1, "augmentation.crop=8"], "collect one with env.frame_size=92"),
        (["psrl", "--updates", 1, "env.action_repeat=2"], "it has env.action_repeat=1"),
        (["psrl", "--updates", 1, "env.distraction=true"], "it has env.distraction=False"),
        (["psrl", "--updates", 1, "env=Catch"], "it has env.id=Track"),
        (["psrl", "--updates", 1, "replay.capacity=5"], "pretraining plays nothing"),
        (["psrl", "--updates", 1, "--shards", 2], "no collectors and no shards"),
    ],
)
def test_what_does_not_fit_gets_one_message(cli, track, tmp_path, arguments, message):
    done = cli("pretrain", *arguments, "--data", track, "--out", "run", "--inline")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert not (tmp_path / "run").exists()


def test_the_other_commands_know_such_a_run(cli, pretrain, track):
    run = pretrain(data=track).directory
    [status] = json.loads(cli("status", run, "--json").stdout)
    assert (status["status"], status["steps"], status["budget"]) == ("finished", 3, 3)
    assert "has no policy to play" in cli("eval", run).stderr
    again = pretrain(run / "config.yaml", data=track, preset=None, updates=None)
    assert load_newest(again.directory / "checkpoints").state == SavedRun(run).checkpoint.state


@pytest.mark.slow
def test_a_sweep_pretrains_and_its_report_has_the_probes(cli, collect, track, tmp_path):
    (tmp_path / "study.yaml").write_text(
        f"methods: {{Flow: psrl, Ahead: spr}}\ndata: [{track}]\nupdates: 2\npreset: smoke\n"
    )
    assert cli("sweep", "study.yaml", "--out", "runs").returncode == 0
    assert cli("sweep", "study.yaml", "--out", "runs", "--updates", 3, "--dry-run").stdout.endswith(
        "2 unfinished\n"
    )
    assert len(json.loads(cli("probe", "runs", "--json").stdout)) == 2
    rows = [row["method"] for row in json.loads(cli("report", "runs", "--json").stdout)["probes"]]
    assert rows[:2] == ["Flow", "Ahead"]
