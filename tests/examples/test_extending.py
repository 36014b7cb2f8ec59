"""A user's own objective and encoder, through the files in `examples/`."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

import rl_cluster
from conftest import read_metrics, run_command
from pairings import Pairing
from rl_repr.recipes.resolution import resolve

ROOT = Path(__file__).parents[2]
INVERSE = {"objectives.inverse.type": "inverse_dynamics:InverseDynamics"}

OTHERS = """
from pathlib import Path
from torch import nn
from rl_repr.networks import EncoderConfig

class Flat(nn.Sequential):
    class Config(EncoderConfig):
        widths: tuple[int, ...]
        source: Path = Path("weights.pt")
        gains: dict[str, float] = {}

    def __init__(self, config, channels):
        pooled = [nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(16 * channels, config.widths[0])]
        super().__init__(*pooled, nn.BatchNorm1d(config.widths[0]), nn.Dropout())

class Wrong(nn.Flatten):
    def __init__(self, config, channels):
        super().__init__(2)
"""


@pytest.fixture(autouse=True)
def examples(own_directory, monkeypatch):
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    Path("others.py").write_text(OTHERS)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def test_the_examples_train_by_default_as_they_do_inline(train):
    flags = "--preset smoke --steps 230 --threads 1 --device cpu --out run --json"
    result = run_command("train", "hover.yaml", *flags.split(), "objectives.inverse.hidden_size=7")
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    assert summary["placement"]["runtime"] == "local"
    assert (
        summary["departures"].items()
        >= {"objectives.inverse.hidden_size": 7, "encoder.width": 24}.items()
    )
    line = read_metrics(Path("run"))[-2]
    assert 0 < line["loss/inverse"] <= 0.5 * line["inverse/error"] + 1e-6

    again = train("run/config.yaml", env=None)
    assert again.summary["weights_sha256"] == summary["weights_sha256"]

    Path("inverse_dynamics.py").unlink()  # scoring needs only the policy
    assert json.loads(run_command("eval", "run", "--json").stdout) == summary["score"]


@pytest.mark.parametrize("recipe", ["der", "sac", "ppo"])
def test_the_example_objective_and_encoder_suit_every_agent(recipe):
    settings = INVERSE | {"encoder.type": "residual_encoder:Residual", "encoder.width": 5}
    run = Pairing(recipe, settings | {"encoder.fusion": "late", "objectives.psrl": {}})
    assert run.agent.policy.encoder.latent_shape[0] == 5
    assert {
        "objectives.inverse",
        "objectives.psrl",
        "policy.encoder",
    } <= run.parts_moved_by_an_update()


def test_the_example_objective_learns_which_action_was_taken():
    run = Pairing("drq", INVERSE | {"augmentation": "none", "agent.views": 1}, env="Reach")
    errors = torch.stack([run.update()["inverse/error"] for _ in range(60)])
    assert errors[-1] < errors[0] / 10


def test_an_encoder_may_give_vectors_keep_statistics_and_have_settings_of_any_type(train):
    settings = {"encoder": {"type": "others:Flat", "widths": [6, 2], "gains": {"red": 2}}}
    run = train("sac", env="Reach", steps=210, settings=settings)
    saved = resolve(run.directory / "config.yaml").encoder
    assert (saved.widths, saved.source, saved.gains) == ((6, 2), Path("weights.pt"), {"red": 2})
    assert rl_cluster.evaluate(run.directory, quiet=True) == run.summary["score"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("objectives.inverse.hiden_size=3", "the nearest is objectives.inverse.hidden_size"),
        ("objectives.inverse.hidden_size=0", "objectives.inverse.hidden_size cannot be 0"),
        ("objectives.invers.weight=2", "Unknown objective 'invers'"),
        ("objectives.inverse.type=nowhere:Loss", "No module named 'nowhere'"),
        ("objectives.inverse.type=inverse_dynamics:Inverse", "no attribute 'Inverse'"),
        ("objectives.inverse.type=inverse_dynamics.py:InverseDynamics", "my_loss:MyLoss for"),
        ("objectives.inverse.type=InverseDynamics", "Write module:Class"),
        ("objectives.inverse.type=hover:Hover", "must be a subclass of Objective"),
        ("objectives.other=inverse_dynamics:InverseDynamics", "in objectives.other.type"),
        ("objectives.rl.type=inverse_dynamics:InverseDynamics", "cannot be called objectives.rl"),
        ("encoder.width=1.5", "encoder.width cannot be 1.5"),
        ("encoder.convolutions=small", "encoder.type names a network"),
        ("objectives.autoencoder={}", "its decoder mirrors the built-in convolutions"),
        ("objectives.psrl={} encoder.fusion=late encoder.stages=6", "latent of 1×1 cells"),
    ],
)
def test_a_fault_is_named_before_workers_start(cli, monkeypatch, arguments, cause):
    monkeypatch.setattr("rl_cluster.api.start.open_runtime", lambda _: pytest.fail("it started"))
    result = cli("train", "hover.yaml", *arguments.split())
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("name", "cause"),
    [("Flat", "encoder.widths has no default"), ("Wrong", "must return a tensor")],
)
def test_a_faulty_encoder_is_named(cli, name, cause):
    result = cli("train", "der", "--env", "Catch", f"encoder.type=others:{name}")
    assert result.returncode == 2
    assert cause in result.stderr
