import shutil
from pathlib import Path

import numpy as np
import pytest

import rl_cluster
from conftest import read_metrics
from rl_repr import ConfigError
from rl_repr.experience import sha256
from rl_repr.runs.checkpoint import load_newest


@pytest.fixture(scope="module")
def source(train):
    """A run that ends with its pretraining, inside a rollout."""
    return train("tempal", env="Recall", steps=100, seed=1, settings={"tempal.random_steps": 100})


def encoder(run):
    networks = load_newest(run.directory / "checkpoints").arrays("networks")
    return {name: array for name, array in networks.items() if ".embedder." in name}


@pytest.mark.parametrize("frozen", [True, False])
def test_a_reused_encoder_replaces_the_random_phase_and_pretraining(train, source, frozen):
    settings = {"tempal.encoder_from": source.directory, "tempal.frozen": frozen}
    run = train("tempal", steps=128, settings=settings)
    lines = read_metrics(run.directory)

    assert run.summary["reused_encoder_sha256"] == sha256(encoder(source))
    assert lines[0]["updates"] == 6
    assert not any("pretraining/loss" in line for line in lines)
    assert ("tempal/loss" in lines[0]) != frozen
    assert (sha256(encoder(run)) == sha256(encoder(source))) == frozen
    assert encoder(run)["policy.embedder.version"] == (8 if frozen else 10)
    name = "policy.embedder.output.weight"
    np.testing.assert_allclose(encoder(run)[name], encoder(source)[name], atol=1e-3)


@pytest.mark.parametrize("name", ["007", pytest.param("run #2: [final]", marks=pytest.mark.slow)])
def test_the_path_is_taken_as_typed_and_the_new_run_outlives_it(cli, source, name):
    shutil.copytree(source.directory, name)
    here = ["--inline", "--threads", 1]
    flags = ["--env", "Catch", "--preset", "smoke", "--steps", 64, *here, "--out", "new"]
    assert cli("train", "tempal", *flags, f"tempal.encoder_from={name}").returncode == 0
    assert cli("train", "new/config.yaml", *here, "--out", "again").returncode == 0
    shutil.rmtree(name)
    assert rl_cluster.evaluate("new", quiet=True)["episodes"] == 2
    assert "sampled actions" in cli("eval", "new").stdout


@pytest.mark.parametrize(
    ("env", "settings", "needed"),
    [
        ("Catch", {"tempal.embedding_size": 16}, "1×84×84 frames to 16"),
        ("Catch", {"env.frame_size": 85}, "1×85×85 frames to 32"),  # its arrays would fit
        ("Pong", {"env.grayscale": False}, "3×84×84 frames to 32"),
    ],
)
def test_an_encoder_that_does_not_fit_is_refused_with_both_shapes(
    train, source, env, settings, needed
):
    settings = settings | {"tempal.encoder_from": source.directory}
    with pytest.raises(ConfigError, match=f"1×84×84 frames to 32 numbers.*{needed}"):
        train("tempal", env=env, settings=settings, out="new")
    assert not Path("new").exists()


@pytest.mark.parametrize("recipe", ["ppo", "tempal"])
def test_a_run_without_a_trained_encoder_is_refused(train, recipe):
    with pytest.raises(ConfigError, match="holds no trained TempAl encoder"):
        train("tempal", settings={"tempal.encoder_from": train(recipe, steps=64).directory})


def test_a_missing_run_is_refused(train):
    with pytest.raises(ConfigError, match=r"tempal\.encoder_from: nowhere.*holds no checkpoint"):
        train("tempal", settings={"tempal.encoder_from": "nowhere"})
