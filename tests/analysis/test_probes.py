"""Probes find what is there, find nothing that is not, and are tabulated over seeds."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import counting
import rl_cluster
from rl_repr.analysis.probes import atari_ram, linear, prober
from rl_repr.analysis.probes.features import untrained_policy
from rl_repr.analysis.probes.read_outs import ReadOut, read_outs, with_means
from rl_repr.analysis.probes.sample import draw
from rl_repr.compute.weights import snapshot
from rl_repr.datasets import Split, open_dataset, split_of
from rl_repr.envs.names import atari_roms
from rl_repr.errors import ConfigError
from rl_repr.experience import sha256
from rl_repr.settings import documents
from rl_repr.trained.saved_run import SavedRun

SMALL = {"env.frame_size": 48}
QUICK = {"samples": 600, "components": 16, "quiet": True}


@pytest.fixture(scope="module")
def track(collect):
    return collect(steps=1000, settings=SMALL)


@pytest.fixture(scope="module")
def boxing(collect):
    dataset = open_dataset(collect(env="Boxing", steps=4000, settings={"env.frame_size": 42}))
    return draw(dataset, dataset.env, 4000)


def sample_of(data, **changes):
    dataset = open_dataset(data)
    return draw(dataset, dataset.env.model_copy(update=changes), 10_000)


def given_the_state(sample):
    """An encoder that is told each step's true numbers, and mixes them with noise at random."""
    columns = []
    for values, classes in read_outs(sample).values():
        one_hot = values[:, None] == np.unique(values)
        columns.append(one_hot if classes else np.nan_to_num(values / np.nanstd(values))[:, None])
    rng, state = np.random.default_rng(0), np.concatenate(columns, axis=1)
    state = np.concatenate([state, rng.normal(size=(len(state), 20))], axis=1)
    features = torch.tensor(state @ rng.normal(size=(state.shape[1], 600)), dtype=torch.float32)
    return features.__getitem__


def test_an_encoder_that_is_given_the_state_scores_near_the_top(track, boxing):
    for sample in (sample_of(track), boxing):
        scores = prober.score(given_the_state(sample), sample, 512)
        means = {name: round(x, 3) for name, x in scores.items() if "/" not in name}
        print(sample.dataset.env.id, means)
        assert {"position", "velocity", "reward", "action"} <= means.keys()
        assert min(means.values()) > 0.95


def test_shuffled_labels_score_at_chance(track, boxing):
    for sample in (sample_of(track), boxing):
        order = np.random.default_rng(0).permutation(len(sample.stacks))
        labels = {k: x._replace(values=x.values[order]) for k, x in read_outs(sample).items()}
        splits = prober.splits_of(sample)
        inputs = linear.principal_components(given_the_state(sample), splits == Split.TRAINING, 512)
        scores = linear.scores(inputs, labels, splits)
        print(
            sample.dataset.env.id,
            {k: round(x, 3) for k, x in with_means(scores).items() if "/" not in k},
        )
        for name, score in scores.items():
            shares = np.unique(labels[name].values, return_counts=True)[1] / len(order)
            # A guess in the classes' proportions, or always the commonest, whichever is better.
            chance = max((shares**2).sum(), 2 * shares.max() ** 2 / (1 + shares.max()))
            assert score < labels[name].classes * chance + 0.06, name


def test_knowing_the_game_is_worth_nothing(track):
    """A split by step would score 1 here."""
    sample = sample_of(track)
    games = sample.now.games
    labels = {"tag": ReadOut(np.random.default_rng(0).normal(size=99)[games])}
    features = torch.tensor(games[:, None] == np.unique(games)).float()
    inputs = linear.principal_components(features.__getitem__, split_of(games) == 0, 512)
    assert linear.scores(inputs, labels, split_of(games)) == {"tag": 0}


def test_scores_by_hand():
    splits = np.repeat([0, 1, 2], 40)
    x = np.tile([-1.0, 1], 60)
    # The test's targets have a part that x cannot explain: 2x ± 1 has R² = 4 / 5.
    numbers = 2 * x + (splits == 2) * np.tile([1, 1, -1, -1], 30)
    # A quarter of the test's steps of class 7 become class 3: F1 is 8/9 for 25 and 6/7 for 15.
    classes = np.where(x > 0, 7.0, 3)
    classes[[81, 83, 85, 87, 89]] = 3
    labels = {"number": ReadOut(numbers), "class": ReadOut(classes, classes=True)}
    found = linear.scores(torch.tensor(x[:, None]).float(), labels, splits)
    assert found == pytest.approx({"number": 0.8, "class": (25 * 8 / 9 + 15 * 6 / 7) / 40})


def test_a_collapsed_encoder_scores_nothing(track):
    scores = prober.score(lambda rows: torch.ones(len(rows), 5), sample_of(track), 512)
    assert scores["position"] == scores["velocity"] == scores["reward"] == 0


def test_stacks_and_read_outs_belong_to_their_step(collect):
    data = collect(env=counting.ID, steps=1200, settings=counting.SETTINGS)
    sample = sample_of(data)
    (tags, times, last_actions, _), found = counting.read(sample.stacks), read_outs(sample)
    now, back = times[:, -1:], np.arange(4)[::-1]
    assert np.array_equal(times, np.where(back <= now % 7, now - back, 0))
    assert np.array_equal(found["position/time"].values, now[:, 0])
    assert np.array_equal(found["action"].values, last_actions[:, -1])
    assert np.array_equal(found["info/pair_0"].values, tags[:, -1])
    assert np.array_equal(found["change/pair_1"].values, np.diff(last_actions)[:, -1])
    assert np.array_equal(found["reward"].values // 10, now[:, 0] + 1)
    assert "velocity/time" not in found  # it is always 1
    repeated = counting.read(sample_of(data, padding="repeat").stacks)[1]
    assert np.array_equal(repeated, now - np.minimum(back, now % 7))


def test_atari_follows_the_annotated_ram_interface(boxing):
    assert documents.read(atari_ram.Path(atari_ram.__file__).with_suffix(".yaml")).keys() <= {
        *atari_roms()
    }
    assert atari_ram.addresses("Freeway")["enemy_car_x_9"] == 117
    assert len(atari_ram.addresses("KungFuMaster")) == 128
    scores = {"f1/player_x": 1, "f1/player_y": 0, "f1/ball_x": 0.8, "f1/clock": 0.2}
    assert with_means(scores)["f1"] == pytest.approx((0.5 + 0.8 + 0.2) / 3)

    ram = boxing.now.state["ram"].copy()
    ram[:, 32], ram[:, 33] = (np.arange(len(ram)) % period == 0 for period in (3, 4))
    found = read_outs(replace(boxing, now=replace(boxing.now, state={"ram": ram})))
    assert "f1/player_x" in found  # 0.64 nats
    assert "f1/enemy_x" not in found  # 0.56

    ram = boxing.now.state["ram"].copy()
    ram[:100, 34] = 0  # the player's y
    found = read_outs(replace(boxing, now=replace(boxing.now, state={"ram": ram})))
    assert np.isnan(found["position/player_x"].values).sum() == 100
    assert not np.isnan(found["position/enemy_x"].values).any()

    splits = prober.splits_of(boxing)
    tested, stacks = np.flatnonzero(splits == Split.TEST)[0], boxing.stacks.copy()
    stacks[tested] = stacks[0]
    assert prober.splits_of(replace(boxing, stacks=stacks))[tested] == -1


@pytest.mark.parametrize("recipe", ["psrl", "tempal", "dreamerv3"])
def test_the_untrained_encoder_is_the_one_that_the_run_began_with(train, recipe):
    run = train(recipe, env="Track", steps=8, seed=3, eval_episodes=1, settings=SMALL).directory
    began = SavedRun(run, step=0).policy
    assert sha256(snapshot(untrained_policy(SavedRun(run)))) == sha256(snapshot(began))


def test_the_command_shows_an_untrained_encoder_and_pixels_beside_any_runs(cli, train, track):
    run = train("tempal", env="Track", steps=192, settings={"env.frame_size": 40}).directory
    arguments = "probe", run, "--data", track, "--components", 32
    found = json.loads(cli(*arguments, "--json").stdout)
    assert list(found) == ["encoder", "untrained", "pixels"]
    assert found["encoder"].keys() == found["untrained"].keys() == found["pixels"].keys()
    assert found["encoder"] != found["untrained"]
    assert found["pixels"]["position/ball_x"] > 0.8
    row = next(line for line in cli(*arguments).stdout.splitlines() if line.startswith("reward"))
    assert row.split()[1:] == [f"{scores['reward']:.3f}" for scores in found.values()]
    at_first = rl_cluster.probe(run, data=track, step=0, branch="instant", **QUICK)
    assert at_first["encoder"] == at_first["untrained"]


def test_a_dataset_that_cannot_be_probed_gets_one_message(train, collect, track):
    run = train(env="Track", steps=5, eval_episodes=1, settings=SMALL).directory
    cases = {
        "no dataset of its own": None,
        "it shows Catch, not Track": collect(env="Catch", steps=30),
        "40×40 pixels, not 48×48": collect(steps=30, settings={"env.frame_size": 40}),
        "it has env.action_repeat=2": collect(steps=30, settings={"env.action_repeat": 2}),
        "needs three or more": collect(steps=150, envs=1),
        "too few different steps": collect(steps=30),
        "is no dataset": run,
    }
    for message, data in cases.items():
        with pytest.raises(ConfigError, match=message):
            rl_cluster.probe(run, data=data, quiet=True)


@pytest.fixture(scope="module")
def probed(pretrain, track, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probed")
    for terms in ("C", "P"):
        for seed in (0, 1):
            settings = {"objectives.psrl.terms": terms, "log_every": 1}
            pretrain(data=track, seed=seed, out=folder / f"{terms}{seed}", settings=settings)
    return folder, rl_cluster.probe(folder, **QUICK)


def test_a_report_tabulates_probes_over_seeds(probed, track, tmp_path):
    folder, scores = probed
    report = rl_cluster.report(folder, metrics="loss/total", quiet=True)
    rows = {row["method"]: row for row in report["probes"]}
    assert list(rows) == ["psrl, terms=C", "psrl, terms=P", "Untrained", "Raw pixels"]
    for label, source in {"psrl, terms=P": "encoder", "Untrained": "untrained"}.items():
        seeds = sorted(scores[str(folder / f"P{seed}")][source]["position"] for seed in (0, 1))
        expected = {"value": np.mean(seeds), "low": seeds[0], "high": seeds[1]}
        assert rows[label]["scores"]["position"] == pytest.approx(expected)
    assert report["set_apart"] == report["warnings"] == report["groups"] == []
    assert "| Raw pixels |" in (tmp_path / f"report/probes-{track.name}.md").read_text()
    assert (tmp_path / "report/pretraining-3-metric-loss-total.png").exists()


def test_a_report_leaves_out_a_probe_of_earlier_weights(probed, tmp_path):
    copy = shutil.copytree(probed[0] / "C0", tmp_path / "run")
    rl_cluster.resume(copy, updates=4, inline=True, quiet=True)
    report = rl_cluster.report(copy, quiet=True)
    assert [row["runs"] for row in report["probes"]] == [1, 1, 1]  # those after three updates
    assert "have no probe of their final weights" in report["warnings"][0]


def test_one_bad_run_or_probe_costs_no_other(probed, train, tmp_path, capsys):
    copy = shutil.copytree(probed[0] / "C0", tmp_path / "runs/pretrained")
    trained = train(env="Track", steps=5, eval_episodes=1, out=tmp_path / "runs/trained").directory
    assert list(rl_cluster.probe("runs", **QUICK | {"quiet": False})) == ["runs/pretrained"]
    assert "runs/trained: left out" in capsys.readouterr().err
    shutil.copytree(copy / "probes", trained / "probes")
    next((trained / "probes").iterdir()).write_text("{")
    report = rl_cluster.report("runs", quiet=True)
    assert [one["directory"] for one in report["set_apart"]] == ["runs/trained/probes"]
    assert len(report["groups"]) == 1


def test_plot_draws_several_runs_on_one_dataset(cli, probed, track, tmp_path):
    runs = probed[0] / "C0", probed[0] / "P0"
    done = cli("plot", *runs, "--data", track, "--steps", 40, "--color", "paddle_x", "--json")
    assert json.loads(done.stdout)["colour"] == "position/paddle_x"
    assert (tmp_path / "encoders.png").stat().st_size > 10_000
    assert (
        "the nearest is 'reward'" in cli("plot", *runs, "--data", track, "--colour", "rewad").stderr
    )
    assert "Add --data" in cli("plot", *runs).stderr
